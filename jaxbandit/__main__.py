from jaxbandit._cli import main

main()
