"""`python cli.py ...` runs the same app as the `dsv41sim` command."""

from dsv41sim.commands.app import main

if __name__ == "__main__":
    main()
