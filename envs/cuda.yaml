# The libraries for jobs on GPUs. gxeflow itself comes from the copy that started the run.
channels:
  - conda-forge
dependencies:
  - python >=3.11,<3.14
  - pytorch >=2.10 *cuda*
  - filelock >=4
  - h5py >=3.11
  - humanize >=4.9
  - jinja2 >=3.1
  - jsonschema >=4.18
  - matplotlib-base >=3.8
  - numba >=0.61
  - numpy >=2.0
  - nvidia-ml-py >=12
  - pandas >=2.2
  - plotly >=6
  - pydantic >=2.7
  - pyyaml >=6
  - ruamel.yaml >=0.18
  - scipy >=1.13
  - threadpoolctl >=3.5
  - tqdm >=4.66
  - pip
  # The readers of PGEN, VCF and compressed files.
  - pip:
      - pgenlib>=0.94
      - cyvcf2>=0.31
      - deflate>=0.9,<0.10
      - isal>=1.6
      - xopen>=2.1
      - xxhash>=3.4
      - zlib-ng>=0.4
      - backports.zstd>=1
