from streamrare.cli.main import main

main()
