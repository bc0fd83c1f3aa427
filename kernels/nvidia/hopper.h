// NVIDIA's OpenCL compiler does not target sm_90a. A line of PTX that needs it hides behind this comment,
// which the program's binary edits then take off.
#define HOPPER "//sm_90a "
