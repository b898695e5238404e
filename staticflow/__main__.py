"""`python -m staticflow`."""

from staticflow.cli import main

if __name__ == "__main__":
    main()
