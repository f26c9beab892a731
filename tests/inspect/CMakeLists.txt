target_link_libraries(inspect_compare PRIVATE PkgConfig::jansson)
