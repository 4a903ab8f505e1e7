"""`python -m ganfuse` is the `ganfuse` command."""

from ganfuse.cli import main

if __name__ == "__main__":
    main()
