from cpsft.cli import main

main()
