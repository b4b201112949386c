// Gathers scattered values into a pinned slot, one thread for each. scripts/ptx turns this into the PTX beside it.
//
// A thread loads each word before it stores it, so once every byte is in the slot, no source is touched again.

struct Batch {
  const unsigned char *source[64];
  unsigned short offset[65];  // value i goes to slot[offset[i]] up to slot[offset[i + 1]]
};

template <class Word>
__device__ bool copy_words(unsigned char *dst, const unsigned char *src, unsigned bytes, unsigned mirror) {
  if (((unsigned long long)dst | (unsigned long long)src | bytes | mirror) % sizeof(Word)) return false;
#pragma unroll 1
  for (unsigned i = 0; i < bytes / sizeof(Word); ++i) {
    const Word word = ((const Word *)src)[i];
    ((Word *)dst)[i] = word;
    if (mirror) ((Word *)(dst + mirror))[i] = ~word;
  }
  return true;
}

// Unless `mirror` is 0, the complement of each byte goes that many bytes further on too.
extern "C" __global__ void fvm_gather(Batch batch, unsigned char *slot, unsigned mirror) {
  unsigned char *dst = slot + batch.offset[threadIdx.x];
  const unsigned char *src = batch.source[threadIdx.x];
  unsigned bytes = batch.offset[threadIdx.x + 1] - batch.offset[threadIdx.x];
#if __CUDA_ARCH__ >= 900
  // As a dependent launch, this may start early. Here it waits until the kernel before it has ended.
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  if (!copy_words<unsigned>(dst, src, bytes, mirror)) copy_words<unsigned char>(dst, src, bytes, mirror);
}
