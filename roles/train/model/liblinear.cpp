#include "train/model/liblinear.hpp"

#include "train/checkpoint/atomic_file.hpp"

namespace psrun::train {

bool save_liblinear(const std::string& path, const Model& model, int negative_label) {
  if (model.factors() > 0) return false;
  std::vector<float> weights;
  bool ids_fit = true;
  model.client().scan(model.features(), [&](auto ids, auto rows) {
    for (size_t i = 0; i < ids.size() && ids_fit; ++i) {
      ids_fit = ids[i] >= 1 && ids[i] <= kMaxLiblinearId;
      if (!ids_fit) return;
      weights.resize(std::max<size_t>(weights.size(), ids[i]));
      weights[ids[i] - 1] = rows[i * model.features().spec.stored_width()];
    }
  });
  if (!ids_fit) return false;

  AtomicFile file(path);
  file.write("solver_type L2R_LR\nnr_class 2\nlabel 1 " + std::to_string(negative_label) +
             "\nnr_feature " + std::to_string(weights.size()) + "\nbias 1\nw\n");
  model.client().pull(model.bias(), {&weights.emplace_back(), 1});
  for (const float weight : weights) file.write_line(weight);
  file.commit();
  return true;
}

}  // namespace psrun::train
