if(RW_SANITIZE)
  target_compile_definitions(limits_edges PRIVATE TEST_SANITIZED)
endif()
