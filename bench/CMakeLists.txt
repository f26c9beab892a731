add_executable(rankwise-bench main.c bench.c)
rw_registry(rankwise-bench suites suites.inc)
target_link_libraries(rankwise-bench PRIVATE rankwise m)

# suites/NAME.cmake links the peers that suites/NAME.c is measured against.
file(GLOB suite_peers CONFIGURE_DEPENDS suites/*.cmake)
foreach(peers IN LISTS suite_peers)
  include(${peers})
endforeach()
