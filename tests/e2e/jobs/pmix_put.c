/* Brings as many KiB to a fence as its argument says. */
#include <pmix.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  pmix_proc_t self;
  if (argc != 2 || PMIx_Init(&self, NULL, 0) != PMIX_SUCCESS) return 2;
  pmix_value_t value = {.type = PMIX_BYTE_OBJECT};
  value.data.bo.size = (size_t)atoi(argv[1]) << 10;
  value.data.bo.bytes = malloc(value.data.bo.size);
  /* PMIx compresses what it can. */
  for (size_t i = 0; i < value.data.bo.size; ++i) value.data.bo.bytes[i] = (char)(rand() >> 8);
  pmix_info_t collect = {.key = PMIX_COLLECT_DATA, .value = {.type = PMIX_BOOL, .data.flag = true}};
  return PMIx_Put(PMIX_GLOBAL, "bytes", &value) || PMIx_Commit() ||
         PMIx_Fence(NULL, 0, &collect, 1) || PMIx_Finalize(NULL, 0);
}
