#pragma once

#include <cstdint>

#include "core/volume.hpp"
#include "cuda/extent.hpp"

namespace lowmm::cuda::conv {

// Numbers the elements of a volume, with its channels or its width running fastest, as they do in memory.
class VolumeElements {
 public:
  struct Element {
    int64_t entry;
    int64_t channel;
    int64_t place;
    core::Dims3 at;
  };

  explicit VolumeElements(const core::Volume& volume)
      : channels_last_(volume.channel_stride == 1),
        all_(volume.outer, channels_last_ ? core::product(volume.dims) : volume.channels,
             channels_last_ ? volume.channels : core::product(volume.dims)),
        places_(volume.dims[0], volume.dims[1], volume.dims[2]) {}

  LOWMM_HD const Extent& extent() const { return all_; }

  LOWMM_HD Element operator[](const Position& position) const {
    const int64_t place = channels_last_ ? position.row : position.column;
    const Position at = places_.position(place);
    return {position.batch,
            channels_last_ ? position.column : position.row,
            place,
            {static_cast<int>(at.batch), static_cast<int>(at.row), static_cast<int>(at.column)}};
  }

 private:
  bool channels_last_;
  Extent all_;
  Extent places_;
};

}  // namespace lowmm::cuda::conv
