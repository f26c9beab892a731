file(GLOB cli_sources CONFIGURE_DEPENDS *.c)
add_executable(rankwise_cli ${cli_sources})
rw_registry(rankwise_cli commands commands.inc)
rw_require(jansson libjansson-dev)
rw_require(libutf8proc libutf8proc-dev)
# Linked statically, so that the same file serves from a prefix and from inside a wheel.
target_link_libraries(rankwise_cli PRIVATE rankwise_static PkgConfig::jansson PkgConfig::libutf8proc)
set_target_properties(rankwise_cli PROPERTIES OUTPUT_NAME rankwise)

set(page_script ${PROJECT_SOURCE_DIR}/cmake/CommandPages.cmake)
set(write_page ${CMAKE_COMMAND} -DRANKWISE=$<TARGET_FILE:rankwise_cli>)
add_custom_target(commands_page
  COMMAND ${write_page} -DOUTPUT=${PROJECT_SOURCE_DIR}/docs/commands.md -P ${page_script} VERBATIM)

if(SKBUILD)
  install(TARGETS rankwise_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
  set(man_folder ${SKBUILD_DATA_DIR}/share/man)
else()
  install(TARGETS rankwise_cli)
  set(man_folder ${CMAKE_INSTALL_MANDIR})
endif()

# The man page comes from running the command, which these builds may not be able to do.
if(NOT CMAKE_CROSSCOMPILING AND NOT RW_SANITIZE)
  set(man_page ${CMAKE_CURRENT_BINARY_DIR}/rankwise.1)
  add_custom_command(OUTPUT ${man_page} DEPENDS rankwise_cli ${page_script}
    COMMAND ${write_page} -DOUTPUT=${man_page} -P ${page_script} VERBATIM)
  add_custom_target(man_page ALL DEPENDS ${man_page})
  install(FILES ${man_page} DESTINATION ${man_folder}/man1)
endif()
