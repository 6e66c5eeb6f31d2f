from alohac.cli import main

main()
