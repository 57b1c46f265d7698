# A SageMaker training image with psrun as its first process, and no Python or toolkit.
# From the top of the checkout: docker build -f configs/sagemaker/Dockerfile -t psrun .

FROM debian:bookworm-slim AS build
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
COPY . /src
RUN /src/scripts/portable && mkdir /opt/psrun \
    && tar -xf /src/build/portable/psrun-*-linux-"$(uname -m)".tar.gz --strip-components=1 -C /opt/psrun

# Any image with glibc 2.28 or later will do here, such as the one that has your framework.
FROM debian:bookworm-slim
COPY --from=build /opt/psrun /usr/local
RUN psrun --version

# SageMaker appends `train`, which here means the bundled job. For a program of your own, copy it
# anywhere but under /opt/ml, and write: ENTRYPOINT ["psrun", "/app/model.py"]
ENTRYPOINT ["psrun"]
