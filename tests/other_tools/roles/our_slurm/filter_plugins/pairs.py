"""A filter of the role's own, as real roles have them. A rollout must load it too."""


def sorted_pairs(line, without):
    return " ".join(f"{key}={value}" for key, value in sorted(line.items()) if key != without)


class FilterModule:
    def filters(self):
        return {"sorted_pairs": sorted_pairs}
