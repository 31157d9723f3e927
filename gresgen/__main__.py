from gresgen.cli import main

main()
