from onespike.cli import main

main()
