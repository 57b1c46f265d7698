# rattler-build build --recipe packaging/conda --channel conda-forge --output-dir build/conda
package:
  name: psrun
  version: 0.3.0

source:
  path: ../..

build:
  # The programs are native, and Python loads the client with ctypes.
  python:
    version_independent: true
  script: |
    # These libraries are headers, so their code ends up inside the programs.
    mkdir notices
    for name in cppzmq fmt libboost-headers nlohmann_json spdlog; do
      package=$(jq -r .extracted_package_dir "$PREFIX"/conda-meta/$name-[0-9]*.json)
      cat "$package"/info/licenses/* >notices/$name.txt
    done
    $PYTHON -m pip install --no-deps --no-build-isolation \
      --config-settings=cmake.define.PSRUN_LINK=shared \
      --config-settings=cmake.define.PSRUN_NOTICES="$PWD/notices" .

requirements:
  build:
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake
    - jq
    - ninja
    - pkg-config
  host:
    - python
    - pip
    - scikit-build-core
    - cppzmq
    - libboost-devel
    - libsodium
    - nlohmann_json
    - spdlog
    - yaml-cpp
    - zeromq
    - zlib
  run:
    - python >=3.8
  ignore_run_exports:
    # Only its headers are used.
    from_package: [spdlog]

tests:
  - python:
      imports: [psrun, psrun_sdk]
  - script: psrun --server_num 2 --worker_num 4 train

about:
  summary: A launcher for parameter-server training jobs
