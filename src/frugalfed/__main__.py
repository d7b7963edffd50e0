from frugalfed.cli import main

main()
