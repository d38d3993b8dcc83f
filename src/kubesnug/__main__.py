from kubesnug.app.cli.main import main

main()
