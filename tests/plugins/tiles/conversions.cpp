// The kernels' conversions, over arrays. FROM and TO are dtypes.
#include "../../../plugins/muster_tiles/kernels/narrow.h"

using namespace tiles;

extern "C" void convert_all(const FROM* from, TO* to, i64 count) {
  for (i64 i = 0; i < count; ++i) to[i] = convert<TO>(read(from, i));
}
