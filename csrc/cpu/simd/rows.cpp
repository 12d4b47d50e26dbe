// The fused loops along rows: softmax, norms, and attention's steps between its products.
#include "cpu/simd/install.h"
#include "cpu/simd/vec.h"

namespace pd::cpu::PD_ISA {
namespace {

// It may pass over a NaN, which shows again in exp(x - peak).
template <class T>
PD_FN T peak_of(const T* x, i64 n) {
  Vec<T> peak = splat(-kInfinity<T>);
  for_vectors<T>(0, n, [&](auto place) { peak = larger(place.pad(place.get(x), -kInfinity<T>), peak); });
  return fold_lanes<T>(peak, [](Vec<T> a, Vec<T> b) { return larger(a, b); });
}

template <class T>
[[gnu::flatten]] T log_sum_exp(const T* x, i64 n, T* peak) {
  const T shift = *peak = peak_of(x, n);
  return math::log(sum_vectors<T>(n, [&](auto place) { return decay(place.get(x) - shift); }));
}

template <class T>
[[gnu::flatten]] void scaled_exp(const T* x, i64 n, T shift, T scale, T* out) {
  for_vectors<T>(0, n, [&](auto place) { place.set(out, decay(place.get(x) - shift) * scale); });
}

template <class T>
[[gnu::flatten]] T dot(const T* x, const T* y, i64 n) {
  return sum_vectors<T>(n, [&](auto place) { return place.get(x) * place.get(y); });
}

template <class T>
[[gnu::flatten]] void scale_rows(T* x, i64 rows, i64 n, const T* factors) {
  for (i64 row = 0; row < rows; ++row, x += n) {
    const T factor = factors[row];
    for_vectors<T>(0, n, [&](auto place) { place.set(x, place.get(x) * factor); });
  }
}

template <class T>
[[gnu::flatten]] void softmax(bool log, const T* x, i64 rows, i64 n, T* out) {
  for (; rows > 0; --rows, x += n, out += n) {
    if (log) {
      T peak;
      const T log_total = log_sum_exp(x, n, &peak);
      for_vectors<T>(0, n, [&](auto place) { place.set(out, place.get(x) - peak - log_total); });
    } else {
      const T peak = peak_of(x, n);
      const T factor = 1 / sum_vectors<T>(n, [&](auto place) {
                         const Vec<T> weight = decay(place.get(x) - peak);
                         place.set(out, weight);
                         return weight;
                       });
      scale_rows(out, 1, n, &factor);
    }
  }
}

template <class T>
[[gnu::flatten]] void softmax_grad(bool log, const T* grad, const T* y, i64 rows, i64 n, T* out) {
  for (; rows > 0; --rows, grad += n, y += n, out += n) {
    if (log) {
      const T total = sum_vectors<T>(n, [&](auto place) { return place.get(grad); });
      for_vectors<T>(0, n, [&](auto place) { place.set(out, place.get(grad) - decay(place.get(y)) * total); });
    } else {
      const T total = dot(grad, y, n);
      for_vectors<T>(0, n, [&](auto place) { place.set(out, place.get(y) * (place.get(grad) - total)); });
    }
  }
}

template <class T>
[[gnu::flatten]] void norm(const NormRows<T>& args, const T* bias, T epsilon, T* out) {
  const auto [rows, n, first, weight, means, rstds] = args;
  const T* x = first;
  for (i64 row = 0; row < rows; ++row, x += n, out += n) {
    const T mean = means ? means[row] = sum_vectors<T>(n, [&](auto place) { return place.get(x); }) / n : 0;
    const T variance = sum_vectors<T>(n, [&](auto place) { return math::square(place.get(x) - mean); }) / n;
    const T rstd = rstds[row] = 1 / math::sqrt(variance + epsilon);
    for_vectors<T>(0, n, [&](auto place) {
      const Vec<T> unit = (place.get(x) - mean) * rstd;
      const Vec<T> scaled = weight ? unit * place.get(weight) : unit;
      place.set(out, bias ? scaled + place.get(bias) : scaled);
    });
  }
}

template <class T>
[[gnu::flatten]] void norm_grad(const NormRows<T>& args, const T* grad, T* x_grad, T* weight_grad, T* bias_grad) {
  const auto [rows, n, first, weight, means, rstds] = args;
  const T* x = first;
  for (i64 row = 0; row < rows; ++row, x += n, grad += n) {
    const T mean = means ? means[row] : 0, rstd = rstds[row];
    const auto unit = [&](auto place) { return (place.get(x) - mean) * rstd; };
    const auto unit_grad = [&](auto place) { return weight ? place.get(grad) * place.get(weight) : place.get(grad); };
    const T along = sum_vectors<T>(n,
                                   [&](auto place) {
                                     const Vec<T> g = place.get(grad), u = unit(place), term = unit_grad(place) * u;
                                     if (weight_grad) place.set(weight_grad, place.get(weight_grad) + g * u);
                                     if (bias_grad) place.set(bias_grad, place.get(bias_grad) + g);
                                     return term;
                                   }) /
                    n;
    if (!x_grad) continue;
    const T level = means ? sum_vectors<T>(n, unit_grad) / n : 0;
    T* out = x_grad + row * n;
    for_vectors<T>(0, n, [&](auto place) { place.set(out, (unit_grad(place) - level - unit(place) * along) * rstd); });
  }
}

// How the keys of a block stand to one vector of its queries.
template <class T>
struct Visibility {
  i64 to_all, to_any;  // The keys before these are seen by all, and by any, of the queries.
  i64 ahead;

  Visibility(const Scores<T>& scores, i64 query) : ahead(scores.ahead - query) {
    const auto keys_seen_by = [&](i64 lane) { return lane < ahead ? 0 : least(lane - ahead + 1, scores.keys); };
    to_all = keys_seen_by(0);
    to_any = keys_seen_by(kLanes<T> - 1);
  }
  PD_FN Vec<T> where_seen(i64 key, Vec<T> values, T otherwise) const {
    return key < to_all ? values : (lane_numbers<T>() < T(key + ahead) ? splat(otherwise) : values);
  }
};

template <class T>
[[gnu::flatten]] void attend(const Scores<T>& scores, T* peaks, T* totals, T* decays) {
  const i64 keys = scores.keys, width = scores.width;
  for (i64 query = 0; query < width; query += kLanes<T>) {
    const Visibility<T> visible(scores, query);
    T* column = scores.values + query;
    const auto score = [&](i64 key) { return visible.where_seen(key, load(column + key * width), -kInfinity<T>); };

    const Vec<T> old_peak = load(peaks + query);
    Vec<T> peak = old_peak, total{};
    for (i64 key = 0; key < visible.to_any; ++key) peak = larger(score(key), peak);
    const Vec<T> shift = peak == -kInfinity<T> ? Vec<T>{} : peak;
    for (i64 key = 0; key < visible.to_any; ++key) {
      const Vec<T> weight = decay(score(key) - shift);
      store(column + key * width, weight);
      total += weight;
    }
    for (i64 key = visible.to_any; key < keys; ++key) store(column + key * width, Vec<T>{});

    const Vec<T> factor = decay(old_peak - shift);
    store(peaks + query, peak);
    store(totals + query, load(totals + query) * factor + total);
    store(decays + query, factor);
  }
}

template <class T>
[[gnu::flatten]] void attend_grad(const Scores<T>& scores, const T* lses, const T* deltas, T* grad) {
  const i64 keys = scores.keys, width = scores.width;
  T* values = scores.values;
  for (i64 query = 0; query < width; query += kLanes<T>) {
    const Visibility<T> visible(scores, query);
    const Vec<T> lse = load(lses + query), delta = load(deltas + query);
    i64 key = 0, at = query;
    for (; key < visible.to_any; ++key, at += width) {
      const Vec<T> probability = visible.where_seen(key, decay(load(values + at) - lse), 0);
      store(values + at, probability);
      store(grad + at, probability * (load(grad + at) - delta));
    }
    for (; key < keys; ++key, at += width) {
      store(values + at, Vec<T>{});
      store(grad + at, Vec<T>{});
    }
  }
}

template <class T>
void install_floats(FloatLoops<T>& loops) {
  loops.softmax = softmax<T>;
  loops.softmax_grad = softmax_grad<T>;
  loops.norm = norm<T>;
  loops.norm_grad = norm_grad<T>;
  loops.log_sum_exp = log_sum_exp<T>;
  loops.scaled_exp = scaled_exp<T>;
  loops.dot = dot<T>;
  loops.attend = attend<T>;
  loops.attend_grad = attend_grad<T>;
  loops.scale_rows = scale_rows<T>;
}

}  // namespace

void install_rows(Loops& loops) {
  install_floats<float>(loops);
  install_floats<double>(loops);
}

}  // namespace pd::cpu::PD_ISA
