from onecu._cli import main

main()
