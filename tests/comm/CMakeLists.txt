target_sources(comm_tree_sum PRIVATE sum_check.c dealt_check.c)

add_executable(comm_scenario scenario.c sum_check.c)
target_link_libraries(comm_scenario PRIVATE rw_testing)

add_library(stuck_finalize MODULE stuck_finalize.c)
set_target_properties(stuck_finalize PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
