from bioloop.cli.main import main

main()
