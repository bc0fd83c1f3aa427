// Runs a launch plan from `tuner export`, with nothing but the OpenCL API.
//
//   cc run_plan.c -o run_plan -lOpenCL
//   cd EXPORTED_FOLDER && run_plan FILE.plan [PART_OF_A_DEVICE_NAME]
//
// Each tensor is a file of raw elements in the current folder: lhs.bin and rhs.bin are read, say, and
// out.bin is written. A real program would keep the kernels, and repeat only the `launch always` lines.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition), exit(1)

typedef struct {
    char name[64];
    cl_mem handle;
    size_t output_bytes;
} Memory;

static Memory memories[64];
static int memory_count;
static cl_context context;
static FILE *plan;

static cl_device_id find_device(const char *wanted) {
    cl_platform_id platforms[16];
    cl_device_id devices[16];
    cl_uint platform_count = 0, device_count;
    char name[256];
    clGetPlatformIDs(16, platforms, &platform_count);
    for (cl_uint p = 0; p < platform_count && p < 16; p++) {
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, 16, devices, &device_count)) continue;
        for (cl_uint d = 0; d < device_count && d < 16; d++)
            if (!clGetDeviceInfo(devices[d], CL_DEVICE_NAME, sizeof name, name, NULL) && strstr(name, wanted))
                return devices[d];
    }
    return NULL;
}

static char *read_file(const char *path, size_t *bytes) {
    FILE *file = fopen(path, "rb");
    if (!file) perror(path), exit(1);
    fseek(file, 0, SEEK_END);
    char *data = malloc(*bytes = ftell(file));
    rewind(file);
    REQUIRE(data && fread(data, 1, *bytes, file) == *bytes);
    fclose(file);
    return data;
}

static unsigned char *read_hex(size_t *bytes) {
    REQUIRE(fscanf(plan, "%zu", bytes) == 1);
    unsigned char *data = malloc(*bytes);
    for (size_t i = 0; i < *bytes; i++) REQUIRE(fscanf(plan, "%2hhx", data + i) == 1);
    return data;
}

// Reads the rest of a `tensor`, `constant`, `scratch` or `image` line.
static void declare(const char *kind) {
    REQUIRE(memory_count < 64);
    Memory *memory = &memories[memory_count++];
    REQUIRE(fscanf(plan, "%63s", memory->name) == 1);
    size_t bytes, found;
    void *data = NULL;
    if (!strcmp(kind, "image")) {
        cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D};
        REQUIRE(fscanf(plan, "%zu %zu %zu", &shape.image_width, &shape.image_height, &bytes) == 3);
        cl_image_format format = {CL_RGBA, bytes == 1 ? CL_UNSIGNED_INT8 : bytes == 2 ? CL_UNSIGNED_INT16 : CL_UNSIGNED_INT32};
        REQUIRE(memory->handle = clCreateImage(context, CL_MEM_READ_WRITE, &format, &shape, NULL, NULL));
        return;
    }
    if (!strcmp(kind, "tensor")) {
        char role[8], path[80];
        REQUIRE(fscanf(plan, "%zu %7s %*s %*s", &bytes, role) == 2);
        snprintf(path, sizeof path, "%s.bin", memory->name);
        if (strcmp(role, "out")) REQUIRE((data = read_file(path, &found)) && found == bytes);
        if (strcmp(role, "in")) memory->output_bytes = bytes;
    } else if (!strcmp(kind, "constant")) {
        data = read_hex(&bytes);
    } else {
        REQUIRE(!strcmp(kind, "scratch") && fscanf(plan, "%zu", &bytes) == 1);
    }
    REQUIRE(memory->handle = clCreateBuffer(context, data ? CL_MEM_COPY_HOST_PTR : 0, bytes, data, NULL));
    free(data);
}

// Reads the rest of a `kernel` line, its arguments, and its `launch` line.
static void launch(cl_command_queue queue, cl_device_id device) {
    char word[64], name[64], path[64], options[4096];
    size_t bytes, sizes[6];
    REQUIRE(fscanf(plan, "%63s %63s%4095[^\n]", name, path, options) == 3);
    char *code = read_file(path, &bytes);
    const int is_binary = strstr(path, ".bin") != NULL;
    cl_program program = is_binary
        ? clCreateProgramWithBinary(context, 1, &device, &bytes, (const unsigned char **)&code, NULL, NULL)
        : clCreateProgramWithSource(context, 1, (const char **)&code, &bytes, NULL);
    if (clBuildProgram(program, 1, &device, is_binary ? "" : options, NULL, NULL)) {
        static char log[1 << 16];
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
        fprintf(stderr, "%s does not build on this device\n%s\n", path, log), exit(1);
    }
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    REQUIRE(kernel);
    free(code);

    for (cl_uint index = 0; fscanf(plan, "%63s", word) == 1 && strcmp(word, "launch"); index++) {
        if (!strcmp(word, "value")) {
            void *data = read_hex(&bytes);
            REQUIRE(!clSetKernelArg(kernel, index, bytes, data));
            free(data);
        } else if (!strcmp(word, "offset")) {
            cl_long elements = 0;  // every tensor here starts its own buffer
            REQUIRE(fscanf(plan, "%63s", name) == 1 && !clSetKernelArg(kernel, index, sizeof elements, &elements));
        } else {
            cl_mem handle = NULL;
            if (!strcmp(word, "memory") && fscanf(plan, "%63s", name) == 1)
                for (int i = 0; i < memory_count; i++)
                    if (!strcmp(memories[i].name, name)) handle = memories[i].handle;
            REQUIRE(!clSetKernelArg(kernel, index, sizeof handle, &handle));
        }
    }
    cl_uint axes;
    REQUIRE(fscanf(plan, "%*s %u", &axes) == 1 && axes <= 3);
    for (cl_uint i = 0; i < 2 * axes; i++) REQUIRE(fscanf(plan, "%zu", sizes + i) == 1);
    REQUIRE(!clEnqueueNDRangeKernel(queue, kernel, axes, NULL, sizes, sizes + axes, 0, NULL, NULL));
}

int main(int argc, char **argv) {
    int version;
    REQUIRE(argc > 1 && (plan = fopen(argv[1], "r")));
    REQUIRE(fscanf(plan, "tuner-plan %d", &version) == 1 && version == 1);
    cl_device_id device = find_device(argc > 2 ? argv[2] : "");
    REQUIRE(device && (context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL)));
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);

    char word[80];
    while (fscanf(plan, "%63s", word) == 1) {
        if (!strcmp(word, "kernel")) launch(queue, device);
        else declare(word);
    }
    for (Memory *memory = memories; memory < memories + memory_count; memory++) {
        size_t bytes = memory->output_bytes;
        if (!bytes) continue;
        void *data = malloc(bytes);
        REQUIRE(!clEnqueueReadBuffer(queue, memory->handle, CL_TRUE, 0, bytes, data, 0, NULL, NULL));
        snprintf(word, sizeof word, "%.63s.bin", memory->name);
        FILE *file = fopen(word, "wb");
        REQUIRE(file && fwrite(data, 1, bytes, file) == bytes && !fclose(file));
        free(data);
    }
    return 0;
}
