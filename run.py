"""The command line of a checkout, the same program as ``coupledcf``. Try ``python run.py --help``."""

from recbole_coupledcf.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
