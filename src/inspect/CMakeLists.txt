rw_require(hwloc libhwloc-dev)
rw_require(jansson libjansson-dev)
rw_module(inspect
  SOURCES compare.c diff.c diff_report.c doctor.c documents.c hardware.c job.c report.c run_data.c samples.c
          software.c sources.c
  PACKAGES hwloc jansson)
