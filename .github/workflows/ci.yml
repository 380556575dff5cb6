name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    # The image brings nvcc, so the GPU code is compiled and linted. Its tests skip: the runner has no GPU.
    container: nvidia/cuda:13.0.0-devel-ubuntu24.04
    timeout-minutes: 90
    env:
      UV_TORCH_BACKEND: cpu
    steps:
      - name: Install git, so that the checkout is a clone
        run: apt-get update && apt-get install -y git && git config --global safe.directory '*'
      - uses: actions/checkout@v4
      - run: .ci/run
