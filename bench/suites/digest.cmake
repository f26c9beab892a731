target_link_libraries(rankwise-bench PRIVATE PkgConfig::libxxhash)
