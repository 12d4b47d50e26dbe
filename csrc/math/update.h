// What each optimizer does to one element.
#pragma once

#include "math/scalar.h"

namespace pd::math {

enum class Rule : i32 { Sgd, Momentum, Nesterov, Adam, AmsGrad };

inline constexpr int kMaxStates = 3;

// How many state tensors a rule keeps for each parameter.
PD_FN constexpr int state_count(Rule rule) {
  return rule == Rule::Sgd ? 0 : (rule == Rule::Adam ? 2 : (rule == Rule::AmsGrad ? 3 : 1));
}

// Worked out in double and then rounded, since 1 - beta loses digits in float.
template <class T>
struct Hyper {
  T step;          // The learning rate; for Adam, over the first moment's bias correction.
  T keep;          // Decoupled weight decay: 1 - rate * decay.
  T l2;            // Weight decay that is added to the gradient.
  T beta1, rest1;  // rest = 1 - beta. Momentum uses beta1 alone.
  T beta2, rest2;
  T unbias2;  // One over the square root of the second moment's bias correction.
  T epsilon;

  template <class U>
  PD_FN Hyper<U> as() const {
    return {U(step), U(keep), U(l2), U(beta1), U(rest1), U(beta2), U(rest2), U(unbias2), U(epsilon)};
  }
};

// Returns the new weight. States past state_count(rule) are not touched.
template <Rule rule, class T>
PD_FN T update(const Hyper<T>& h, T weight, T grad, T& first, T& second, T& third) {
  grad += h.l2 * weight;
  T direction = grad;
  if constexpr (rule == Rule::Momentum || rule == Rule::Nesterov) {
    first = h.beta1 * first + grad;
    direction = rule == Rule::Nesterov ? grad + h.beta1 * first : first;
  } else if constexpr (rule == Rule::Adam || rule == Rule::AmsGrad) {
    first = h.beta1 * first + h.rest1 * grad;
    second = h.beta2 * second + h.rest2 * grad * grad;
    if constexpr (rule == Rule::AmsGrad) third = maximum(third, second);
    direction = first / (sqrt(rule == Rule::AmsGrad ? third : second) * h.unbias2 + h.epsilon);
  }
  return h.keep * weight - h.step * direction;
}

}  // namespace pd::math
