# find_package(rankwise) gives the targets rankwise::rankwise, which is shared, and rankwise::static.
include("${CMAKE_CURRENT_LIST_DIR}/rankwise-targets.cmake")
