# Makes build/python a folder for PYTHONPATH, and installs the same. A wheel uses pyproject.toml.

if(SKBUILD)
  return()
endif()

set(python_dir ${PROJECT_BINARY_DIR}/python)
set(python_destination lib/python3/dist-packages)

# pytest finds its plugins through such a folder. With no version in its name, an upgrade replaces it.
set(python_metadata ${python_dir}/psrun.dist-info)
file(WRITE ${python_metadata}/METADATA
     "Metadata-Version: 2.1\nName: psrun\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${python_metadata}/entry_points.txt
     "[pytest11]\npsrun.pytest_plugin = psrun.pytest_plugin\n")
install(DIRECTORY ${python_metadata} DESTINATION ${python_destination})

foreach(package psrun psrun_sdk)
  set(source ${PROJECT_SOURCE_DIR}/roles/sdk/python/${package})
  file(CREATE_LINK ${source} ${python_dir}/${package} SYMBOLIC)
  install(DIRECTORY ${source} DESTINATION ${python_destination} PATTERN __pycache__ EXCLUDE)
endforeach()
