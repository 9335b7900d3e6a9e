from hushcount.cli import main

main()
