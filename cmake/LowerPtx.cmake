# cmake -DFILE=X.ptx -DTARGET=70 -P LowerPtx.cmake: declares the PTX to be version 7.0, for sm_TARGET.
# nvcc stamps its own version, which older drivers refuse whatever the code. ptxas then assembles this very
# file, and fails if it uses anything that the version or the target lacks.
file(READ ${FILE} text)
string(REGEX REPLACE "\n\\.version [0-9.]+" "\n.version 7.0" text "${text}")
string(REGEX REPLACE "\n\\.target sm_[0-9]+" "\n.target sm_${TARGET}" text "${text}")
file(WRITE ${FILE} "${text}")
