file(GLOB cli_sources CONFIGURE_DEPENDS *.c)
add_executable(rankwise_cli ${cli_sources})
rw_registry(rankwise_cli commands commands.inc)
rw_require(jansson libjansson-dev)
# Linked statically, so that the same file serves from a prefix and from inside a wheel.
target_link_libraries(rankwise_cli PRIVATE rankwise_static PkgConfig::jansson)
set_target_properties(rankwise_cli PROPERTIES OUTPUT_NAME rankwise)

if(SKBUILD)
  install(TARGETS rankwise_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS rankwise_cli)
endif()
