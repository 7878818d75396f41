#include "tune/recycling_device.hpp"

#include <algorithm>
#include <deque>

#include "kstamp/error.hpp"

namespace kstamp::tuning {
namespace {

constexpr std::size_t most_spare_bytes = std::size_t{2} << 30;

struct Block {
  jit::Memory memory;
  std::size_t bytes;
};

class RecyclingDevice final : public jit::Device, public std::enable_shared_from_this<RecyclingDevice> {
 public:
  explicit RecyclingDevice(std::shared_ptr<jit::Device> device) : device_(std::move(device)) {}

  jit::Memory allocate(std::size_t bytes) override {
    const Block block = take(bytes);
    return {block.memory.get(), [self = shared_from_this(), block](std::byte*) { self->give_back(block); }};
  }

  const Target& target() const override { return device_->target(); }
  std::shared_ptr<const jit::Kernel> load(const jit::KernelSpec& spec, std::uint32_t shared_bytes,
                                          jit::KernelStore& store) override {
    return device_->load(spec, shared_bytes, store);
  }
  void attach() const override { device_->attach(); }
  void encode(jit::TensorMap& map, const jit::TensorMapSpec& spec, const void* address) const override {
    device_->encode(map, spec, address);
  }
  void readdress(jit::TensorMap& map, const void* address) const override {
    device_->readdress(map, address);
  }
  void fill(void* memory, std::uint8_t byte, std::size_t bytes) override {
    device_->fill(memory, byte, bytes);
  }
  void upload(void* memory, const void* host, std::size_t bytes) override {
    device_->upload(memory, host, bytes);
  }
  void download(void* host, const void* memory, std::size_t bytes) override {
    device_->download(host, memory, bytes);
  }
  double time_graph(const std::function<void(Stream)>& enqueue, double seconds) override {
    return device_->time_graph(enqueue, seconds);
  }

 private:
  Block take(std::size_t bytes) {
    const auto fitting = std::find_if(spare_.begin(), spare_.end(), [&](const Block& block) {
      return block.bytes >= bytes && block.bytes <= 2 * bytes;
    });
    if (fitting != spare_.end()) {
      Block block = std::move(*fitting);
      spare_.erase(fitting);
      spare_bytes_ -= block.bytes;
      return block;
    }
    try {
      return {device_->allocate(bytes), bytes};
    } catch (const Error&) {
      spare_.clear();
      spare_bytes_ = 0;
      return {device_->allocate(bytes), bytes};
    }
  }

  void give_back(const Block& block) {
    spare_.push_back(block);
    spare_bytes_ += block.bytes;
    for (; spare_bytes_ > most_spare_bytes; spare_.pop_front()) spare_bytes_ -= spare_.front().bytes;
  }

  std::shared_ptr<jit::Device> device_;
  std::deque<Block> spare_;  ///< The oldest first.
  std::size_t spare_bytes_ = 0;
};

}  // namespace

std::shared_ptr<jit::Device> recycling(std::shared_ptr<jit::Device> device) {
  return std::make_shared<RecyclingDevice>(std::move(device));
}

}  // namespace kstamp::tuning
