// The host's version of templates/ptx/predicated.cuh.
#pragma once

template <class A>
void add_product_if(bool condition, A& sum, A a, A b) {
  if (condition) sum += a * b;
}
