# Writes the man page or docs/commands.md from the command's own help.
#   cmake -DRANKWISE=build/bin/rankwise -DOUTPUT=FILE.1|FILE.md -P cmake/CommandPages.cmake
cmake_minimum_required(VERSION 3.22)

function(ask out)
  execute_process(COMMAND ${RANKWISE} ${ARGN} OUTPUT_VARIABLE text OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  set(${out} "${text}" PARENT_SCOPE)
endfunction()

function(escape_roff variable)
  string(REPLACE "\\" "\\e" text "${${variable}}")
  string(REPLACE "-" "\\-" text "${text}")
  string(REPLACE "'" "\\(aq" text "${text}")
  string(REPLACE "`" "\\(ga" text "${text}")
  string(REPLACE "\n." "\n\\&." text "${text}")
  set(${variable} "${text}" PARENT_SCOPE)
endfunction()

ask(version --version)
ask(overview --help)
string(REGEX MATCHALL "\n  [a-z_]+" names "${overview}")
list(TRANSFORM names STRIP)

foreach(name IN LISTS names)
  string(REGEX MATCH "\n  ${name} +([^\n]+)" line "${overview}")
  set(summary "${CMAKE_MATCH_1}")
  ask(help ${name} --help)
  string(APPEND table "| [`${name}`](#rankwise-${name}) | ${summary} |\n")
  string(APPEND markdown "\n## rankwise ${name}\n\n```text\n${help}\n```\n")
  escape_roff(summary)
  escape_roff(help)
  string(APPEND tagged_list ".TP 12\n.B ${name}\n${summary}\n")
  string(APPEND roff ".SH rankwise ${name}\n.in 2\n.nf\n${help}\n.fi\n")
endforeach()

set(exit_codes "Unless it says otherwise, a command exits 0 on success, 1 on failure and 2 on a usage error.")
if(OUTPUT MATCHES "\\.md$")
  file(WRITE ${OUTPUT} "# Commands

<!-- Written from the help texts in cli/commands by: cmake --build build --target commands_page -->

`rankwise COMMAND --help` prints one of these sections, and `man rankwise` all of them.
${exit_codes}

| Command | What it does |
|---|---|
${table}${markdown}")
else()
  file(WRITE ${OUTPUT} ".TH RANKWISE 1 \"\" \"${version}\" \"User Commands\"
.SH NAME
rankwise \\- the runtime under each rank of a distributed training job
.SH SYNOPSIS
.B rankwise
.I COMMAND
.RI [ OPTIONS ]
.br
.B rankwise \\-\\-version
.SH COMMANDS
${tagged_list}${roff}.SH EXIT STATUS
${exit_codes}
")
endif()
