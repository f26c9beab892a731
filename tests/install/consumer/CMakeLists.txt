# Somebody else's project, which the tests copy out of the checkout and build against an installed rankwise.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(rankwise ${WANTED_VERSION} REQUIRED)

foreach(library rankwise static)
  foreach(language c cpp)
    add_executable(${language}_${library} main.${language})
    target_link_libraries(${language}_${library} PRIVATE rankwise::${library})
  endforeach()
endforeach()
