# A SageMaker training image with psrun as its first process, and no Python or toolkit.
# From the top of the checkout: docker build -f configs/sagemaker/Dockerfile -t psrun .

FROM debian:bookworm-slim AS build
COPY . /src
RUN /src/scripts/psrun --version && cmake --install /src/build --prefix /opt/psrun --strip

# Any image with glibc 2.34 or later will do here, such as the one that has your framework.
FROM debian:bookworm-slim
COPY --from=build /opt/psrun /usr/local
RUN psrun --version

# SageMaker appends `train`, which here means the bundled job. For a program of your own, copy it
# anywhere but under /opt/ml, and write: ENTRYPOINT ["psrun", "/app/model.py"]
ENTRYPOINT ["psrun"]
