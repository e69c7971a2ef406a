from rltrace.cli import main

main()
