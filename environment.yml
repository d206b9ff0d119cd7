# conda-forge lacks netron, Paddle and MNN, so conda gives Python and pip does the rest.
name: convkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[all,dev]
