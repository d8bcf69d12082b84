"""Random affine loop nests in C, whose indices stay inside their arrays."""

import random

SIDE = "2 * (n + m) + 16"  # a counter is from 0 to n + m + 2


class RandomNest:
    def __init__(self, seed):
        self._random, self._left = random.Random(seed), 5
        self.kind = self._random.choice(["unsigned", "unsigned", "double"])
        self._is_plain = self._random.random() < 0.5  # then most indices are counters, as in most real nests

    def _pick(self, *options):
        return self._random.choice(options)

    def _index(self, counters):
        if not counters or self._random.random() < 0.08:
            return self._pick("0", "2", "n")
        one, other, shift = self._pick(*counters), self._pick(*counters), self._pick(2, 2, 2, 1, 3)
        rare = (
            f"{one} + {other}",
            f"n + m + 4 - {one}",
            f"2 * {one} + 1",
            f"{one} / 2",
            f"{one} % 3",
            f"{one} - {other} + n + m + 2",
        )
        return self._pick(*rare) if not self._is_plain and self._random.random() < 0.3 else f"{one} + {shift}"

    def _element(self, counters, arrays):
        name = self._pick(*arrays)
        own = self._random.sample(counters, 2) if len(counters) > 1 else counters * 2
        indices = [self._index(own[dim : dim + 1] if self._is_plain else counters) for dim in range(2)]
        return name + "".join(f"[{each}]" for each in indices[: {"s": 0, "t": 0, "x": 1, "y": 1}.get(name, 2)])

    def _assignment(self, counters):
        self._left -= 1
        target = self._element(counters, "AABBxyst")
        one, other, third = (self._element(counters, arrays) for arrays in ("ABCCxyst", "CCDDABx", "DDC"))
        products = f"{self._element(counters, 'CD')} * {third}"
        values = [
            f"+= {products}",
            f"+= {one}",
            f"= {products} + {other}",
            f"= {target} > {other} ? {target} : {other}",
            "= 1",
        ]
        products = [f"+= {one} * {other}"] * (self.kind != "double")
        return f"{target} {self._pick(*values, f'= ({one} + {other}) / 2', *products)};"

    def _loop(self, counters):
        name = "ijkl"[len(counters)]
        low, high = self._pick("0", "0", "1", *counters), self._pick("n", "n", "m", "n - 1", "m + 2", *counters)
        step = 1 if self._is_plain else self._pick(1, 1, 1, 2, 3)
        rising, falling = f"{low}; {name} < {high}; {name} += {step}", f"{high}; {name} >= {low}; {name} -= {step}"
        return f"for (int {name} = {self._pick(rising, rising, falling)}) {self._block([*counters, name])}"

    def _block(self, counters):
        return (
            "{\n"
            + "\n".join(self._statement(counters) for _ in range(self._pick(1, 1, 2, 3)) if self._left > 0)
            + "\n}"
        )

    def _statement(self, counters):
        chance = self._random.random()
        if chance < (0.9, 0.7, 0.4, 0)[len(counters)]:
            return self._loop(counters)
        if counters and chance > 0.9:
            one, other = self._pick(*counters), self._pick(*counters, "m", "3")
            test = self._pick(
                f"{one} < {other}", f"{one} != {other}", f"({one} + {other}) % 2", f"{one} == {other} || {one} > 4"
            )
            return f"if ({test}) {self._block(counters)}" + self._pick("", f" else {self._block(counters)}")
        return self._assignment(counters)

    def _product(self):
        """Loops in any order, of which some may end at an outer one's counter."""
        heads, order = "", self._random.sample("ijk", 3)
        for depth, name in enumerate(order):
            low, high = self._pick("0", "0", "1", *order[:depth]), self._pick("n + m", "m + 2", "n + m", *order[:depth])
            heads += f"for (int {name} = {low}; {name} < {high}; {name} += {self._pick(1, 1, 1, 1, 2)})\n"

        def factor(arrays, *names):
            return self._pick(*arrays) + "".join(
                f"[{each} + {self._pick(0, 0, 1)}]" for each in self._random.sample(names, 2)
            )

        terms = [
            f"{self._pick('', 's * ', 'x[k] * ', 'y[j] * ')}{factor('CCB', 'i', 'k')} * {factor('DDDDA', 'k', 'j')}"
            for _ in range(2)
        ]
        test = self._pick("", "", "", "if (i != j) ", "if (i + j < k + 9) ", "if (k % 3) ")
        return f"{heads}{test}{factor('A', 'i', 'j')} += {' + '.join(terms[: self._pick(1, 1, 2)])};"

    def _stencil(self):
        arrays, counters = self._pick(("AB", "ij"), ("ABC", "ij"), ("xy", "i"))
        sweeps = []
        for _ in range(self._pick(1, 2, 2, 3)):
            target, heads = self._pick(*arrays), ""
            indices = [self._pick(each, each, each, each, "1") if len(counters) > 1 else each for each in counters]
            for name in (each for each in indices if each != "1"):
                first, end = self._pick(1, 1, 2), self._pick(SIDE + " - 1", SIDE + " - 2", "n + m")
                heads += f"for (int {name} = {first}; {name} < {end}; {name}++) "

            def near(array, target=target, indices=indices):
                return array + "".join(f"[{each} + {self._pick(-1, 0, 1) * (array != target)}]" for each in indices)

            values = " + ".join(near(self._pick(*arrays)) for _ in range(3))
            mean = f"({values}) / 3.0" if self.kind == "double" else f"({values}) * 3"
            sweeps.append(f"{heads}{near(target)} = {mean}{self._pick('', ' + D[0][k]')};")
        time = self._pick("0; k < n; k++", "0; k < n; k++", "n; k > 1; k--", "0; k < n; k += 2")
        return f"for (int k = {time}) {{\n" + "\n".join(sweeps) + "\n}"

    def text(self):
        form = self._pick("any", "any", "product", "stencil")
        self.kind = "double" if form == "product" else self.kind
        body = self._block([]) if form == "any" else self._product() if form == "product" else self._stencil()
        arrays = ", ".join(f"{self.kind} {name}" + f"[{SIDE}]" * (2 if name.isupper() else 1) for name in "ABCDxyz")
        last = "for (int i = 0; i < n + m; i++) z[i] = s + t;"
        return f"void f(int n, int m, {arrays}) {{\n{self.kind} s = 2, t = 3;\n{body}\n{last}\n}}\n"
