from jaxrl_suite.cli import main

main()
