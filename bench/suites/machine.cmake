add_dependencies(rankwise-bench rankwise_cli)
set_property(SOURCE suites/machine.c APPEND PROPERTY COMPILE_DEFINITIONS
  RANKWISE_COMMAND="${PROJECT_BINARY_DIR}/bin/rankwise")
