//! Writes random kernels that have no races and no undefined behaviour, in text that is also C.

use fastrand::Rng;

use super::shape::{Feature, Grouping, MOST_GROUP_ITEMS, Shape};

/// The words of input, the words of output that belong to each item, and the words that all items update.
pub const INPUT_WORDS: usize = 1 << 20;
pub const OUTPUT_WORDS: usize = 16;
pub const TOTAL_WORDS: usize = 10;

/// Where a statement stands.
#[derive(Clone, Copy)]
struct Scope {
    depth: u32,
    /// Every item of the group gets here, so a barrier is allowed.
    together: bool,
    /// `break` and `continue` are allowed.
    may_break: bool,
}

struct Generator<'a> {
    rng: Rng,
    shape: &'a Shape,
    calls: bool,
    names: u32,
    /// The counters of the loops around the current statement.
    counters: Vec<String>,
}

pub fn kernel(name: &str, shape: &Shape, mut rng: Rng) -> String {
    let calls = rng.u8(..16) == 0 && !shape.is_large();
    let mut generator = Generator { rng, shape, calls, names: 0, counters: Vec::new() };
    let (signature, start) = (generator.signature(name), generator.start());
    let mut statements =
        Vec::from_iter((0..2).map(|_| generator.statement(Scope { depth: 2, together: true, may_break: false })));
    let depth = 2 + u32::from(generator.rng.u8(..4) == 0);
    statements.push(generator.statement(Scope { depth, together: true, may_break: false }));
    for &feature in &shape.features {
        let statement = generator.feature(feature, Scope { depth: 1, together: true, may_break: false }) + "\n";
        statements.insert(generator.rng.usize(..=statements.len()), statement);
    }
    let count =
        if shape.grouping == Grouping::Barriers { "barrier(CLK_LOCAL_MEM_FENCE); v4 += counts[me % 8];" } else { "" };
    format!(
        "{signature} {{\n{start}\n{}end:;\n{count}
        out[id] = v0 + 3 * v1 + 5 * v2 + 7 * v3 + 11 * v4 + own[v0 % 8] + quad[0] + quad[1] * quad[2] + quad[3]
            + record.a + record.b[v1 % 3] + (record.c >> 7);\n}}\n",
        statements.concat()
    )
}

impl Generator<'_> {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.rng.usize(..choices.len())]
    }

    /// `word` half of the time, if the kernel has the feature.
    fn maybe(&mut self, feature: Feature, word: &'static str) -> &'static str {
        if self.shape.has(feature) && self.rng.bool() { word } else { "" }
    }

    fn signature(&mut self, name: &str) -> String {
        let [input, output] = [(); 2].map(|()| self.maybe(Feature::Volatile, "volatile"));
        let only = if self.shape.has(Feature::Aliases) { "" } else { self.maybe(Feature::Restrict, "restrict") };
        let scratch = match (self.shape.has_scratch(), self.shape.has(Feature::Restrict)) {
            (false, _) => "NO_SCRATCH",
            (true, false) => ", local uint *scratch",
            (true, true) => ", local uint *restrict scratch",
        };
        format!(
            "{} kernel void {name}(global const {input} uint *{only} in, global {output} uint *{only} out,
            global uint *{only} twin, constant uint *seen, global uint *{only} totals, uint n {scratch})",
            self.maybe(Feature::Inline, "inline")
        )
    }

    fn start(&mut self) -> String {
        let shape = self.shape;
        let id =
            if shape.transposed { "gx * (uint)get_global_size(1) + gy" } else { "gy * (uint)get_global_size(0) + gx" };
        let place = match shape.grouping {
            Grouping::Unaware => "x = gx % 16, y = gy % 5, size = 80, me = y * 16 + x, group = n + 1",
            _ => {
                "x = get_local_id(0), y = get_local_id(1), size = get_local_size(0) * get_local_size(1),
                me = y * get_local_size(0) + x, group = get_group_id(0) + 2 * get_group_id(1)"
            }
        };
        let [variable, array, record] = [(); 3].map(|()| self.maybe(Feature::Volatile, "volatile"));
        let mut text = format!(
            "const uint gx = get_global_id(0) - get_global_offset(0), gy = get_global_id(1), id = {id};
            const uint items = get_global_size(0) * get_global_size(1), {place};
            uint v0 = in[id], v1 = x, v2 = y, v3 = n, v4 = group, own[8] = {{1, 2, 3}};
            {variable} uint kept = 1;
            {array} ushort halves[4] = {{4, 5}};
            uint4 quad = QUAD(v0, n, x, 9);
            {record} struct {{ uchar a; ushort b[3]; ulong c; }} record = {{0}};\n"
        );
        if shape.grouping == Grouping::Barriers {
            text += &format!(
                "GROUP_VARIABLE uint shared[{}], counts[8];
                for (uint i = me; i < 8; i += size) counts[i] = 0;
                barrier(CLK_LOCAL_MEM_FENCE);\n",
                MOST_GROUP_ITEMS + 1
            );
        }
        if shape.has(Feature::Waits) && shape.local == Some([1, 1]) {
            // No word of the output starts as zero.
            text += "global volatile uint *done = out + 15 * items;
                SPIN_WHILE(id && done[id - 1]);
                done[id] = 0;\n";
        }
        text + "if (n == 0) goto end;"
    }

    fn variable(&mut self) -> String {
        format!("v{}", self.rng.u8(..5))
    }

    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    /// The same for all of a group, though the last does not look it.
    fn shared_value(&mut self) -> &'static str {
        self.pick(&["n", "group", "in[group]", "(n + group)", "in[n]", "(me / size + group)"])
    }

    /// An index into the input, usually with a stride.
    fn index(&mut self) -> String {
        let bases = [
            "id",
            "x",
            "y",
            "me",
            "(int)id",
            "(id * 2)",
            "(x * 3 + y)",
            "(40000 - id)",
            "(me / 8)",
            "(me % 16)",
            "(id * 7)",
        ];
        let (base, step) = (self.pick(&bases), self.counters.last().cloned().unwrap_or_else(|| "n".into()));
        format!("{base} + {}", self.pick(&[&step, "0", "group"]))
    }

    fn value(&mut self, depth: u32) -> String {
        if depth == 0 {
            return match self.rng.u8(..8) {
                0 => format!("{}u", self.rng.u32(..40)),
                1 => self.pick(&["x", "y", "me", "id", "n", "group", "quad[1]", "quad[3]", "kept"]).into(),
                2 => format!("in[{}]", self.index()),
                3 if !self.counters.is_empty() => self.counters[self.rng.usize(..self.counters.len())].clone(),
                _ => self.variable(),
            };
        }
        let (a, b) = (self.value(depth - 1), self.value(depth - 1));
        match self.rng.u8(..20) {
            0 => format!("({a} {} ({b} | 1))", self.pick(&["/", "%"])),
            1 => format!("(uint)((int){a} {} ((int)({b} % 19) - 20))", self.pick(&["/", "%"])),
            2 => format!("({} ? {a} : {b})", self.condition()),
            3 => format!("{}({a}, {b})", self.pick(&["min", "max", "rotate", "mul_hi", "add_sat"])),
            4 => format!("in[{a} % {INPUT_WORDS}]"),
            5 => format!("own[{a} % 8]"),
            6 => format!("(uint)((global const {} *)in)[{}]", self.pick(&["uchar", "short", "ulong"]), self.index()),
            7 => format!("(uint)(((ulong){a} << 20) / ({b} + 1ul))"),
            8 => format!("(uint)((float)({a} % 999) * ({b} % 9) / 4)"),
            9 => format!("ADD_BYTES({a}, in, {})", self.index()),
            10 if self.calls => format!("mix_pair({a}, {b}).{}", self.pick(&["first", "second"])),
            11 => format!("PICK(quad, {a})"),
            12 => format!("({a} {} {b} % 32)", self.pick(&[">>", "<<"])),
            _ => format!("({a} {} {b})", self.pick(&["+", "-", "*", "^", "&", "|"])),
        }
    }

    fn condition(&mut self) -> String {
        match self.rng.u8(..6) {
            0 => format!("{} % 2", self.shared_value()),
            1 => {
                let (left, comparison) = (self.pick(&["x", "y", "me", "id"]), self.pick(&["<", ">", "==", "!="]));
                format!("{left} {comparison} {}", self.rng.u8(..20))
            }
            2 => format!("({} {} {})", self.condition(), self.pick(&["&&", "||"]), self.condition()),
            _ => format!("{} % {} == 0", self.value(0), self.rng.u8(2..5)),
        }
    }

    fn block(&mut self, scope: Scope) -> String {
        let scope = Scope { depth: scope.depth.saturating_sub(1), ..scope };
        format!("{{\n{}}}", (0..self.rng.u8(1..3)).map(|_| self.statement(scope)).collect::<String>())
    }

    fn repeat(&mut self, count: &str, scope: Scope) -> String {
        let counter = self.name("i");
        self.counters.push(counter.clone());
        let body = self.block(scope);
        self.counters.pop();
        format!("for (uint {counter} = 0, last = {count} % 5; {counter} < last; {counter}++) {body}")
    }

    fn statement(&mut self, scope: Scope) -> String {
        let (divergent, shape) = (Scope { together: false, ..scope }, self.shape);
        let kinds = if scope.depth == 0 { 8..14 } else { 0..14 };
        let text = match self.rng.u8(kinds) {
            0 => format!("if ({}) {}", self.condition(), self.block(divergent)),
            1 => format!("if ({}) {} else {}", self.condition(), self.block(divergent), self.block(divergent)),
            2 => format!("if ({} % 2) {} else {}", self.shared_value(), self.block(scope), self.block(scope)),
            3 | 4 => {
                let count = self.value(0);
                self.repeat(&count, Scope { may_break: true, ..divergent })
            }
            5 => {
                let count = self.shared_value();
                self.repeat(count, Scope { may_break: false, ..scope })
            }
            6 => {
                let (on, [a, b, c]) = (self.value(0), [(); 3].map(|()| self.block(divergent)));
                format!("switch ({on} % 4) {{ case 0: {a} case 2: {b} break; default: {c} }}")
            }
            7 if shape.has(Feature::ManyEntries) => self.feature(Feature::ManyEntries, scope),
            8 if scope.may_break => format!("if ({}) {};", self.condition(), self.pick(&["break", "continue"])),
            9 if !shape.meets() => format!("if ({}) {};", self.condition(), self.pick(&["return", "goto end"])),
            8..=10 if shape.meets() && scope.together => self.exchange(),
            11 if !shape.features.is_empty() => {
                let feature = shape.features[self.rng.usize(..shape.features.len())];
                self.feature(feature, scope)
            }
            _ => self.assignment(),
        };
        text + "\n"
    }

    /// Passes values between the items of a group, which must all be here.
    fn exchange(&mut self) -> String {
        let (value, variable, small) = (self.value(1), self.variable(), self.value(0));
        if self.shape.grouping == Grouping::SubGroups {
            // Where items may spin, as on a volatile word, a sub-group holds only one.
            let may_spin =
                [Feature::Waits, Feature::Volatile, Feature::Aggregates].iter().any(|&it| self.shape.has(it));
            let meet = if may_spin { "PAIR_BARRIER(); barrier(CLK_LOCAL_MEM_FENCE)" } else { "PAIR_BARRIER()" };
            return format!(
                "scratch[me] = {value}; {meet}; if (me % 2 == 0 && me + 1 < size) {variable} += (scratch + me)[1];
                {meet}; scratch[me] = 0;"
            );
        }
        let words = if self.shape.has_scratch() { self.pick(&["shared", "scratch"]) } else { "shared" };
        format!(
            "{words}[me] = {value}; barrier(CLK_LOCAL_MEM_FENCE);
            {variable} += {words}[(me + {small}) % size]; barrier(CLK_LOCAL_MEM_FENCE);"
        )
    }

    fn assignment(&mut self) -> String {
        let (value, small, variable) = (self.value(2), self.value(0), self.variable());
        let has_atomics = self.shape.grouping != Grouping::Unaware;
        match self.rng.u8(..17) {
            0 => format!("own[{small} % 8] = {value};"),
            1 => format!("out[items + id] += {value};"),
            2 => format!("out[2 * items + 2 * id + {small} % 2] = {value};"),
            3 => format!("((global uchar *)(out + 4 * items))[id] ^= {value};"),
            4 => format!("STORE_THREE(quad, id, out + 5 * items); SET_ODD(quad, {value});"),
            5 => format!(
                "((global uint4 *)(out + 8 * items))[id] += quad; quad = ROTATED(quad) + LOAD_FOUR({} % 99, in);",
                self.index()
            ),
            6 => format!(
                "out[13 * items - 1 - id] = {value}; quad ^= ((global const uint4 *)in)[{}];",
                self.pick(&["id", "x * 2", "y"])
            ),
            7 if has_atomics => {
                format!("atomic_add(totals + {}, {value});", self.pick(&["n", &format!("{small} % 8")]))
            }
            8 if self.shape.grouping == Grouping::Barriers => format!("atomic_add(counts + {small} % 8, {value});"),
            9 => {
                let places =
                    [format!("&{variable}"), format!("own + {small} % 8"), format!("{small} % 2 ? own : &{variable}")];
                format!("bump({}, {value});", places[self.rng.usize(..3)])
            }
            10 => format!("record.b[{small} % 3] = {value}; record.c = record.c * 77 + record.a++;"),
            11 => format!("{variable} = {small};"),
            12 if has_atomics => format!(
                "{{ uint by = {value}, old, now = 0;
                do old = now, now = atomic_cmpxchg(totals + n, old, old + by); while (now != old); }}"
            ),
            _ => format!("{variable} {} {value};", self.pick(&["=", "+=", "^="])),
        }
    }

    fn feature(&mut self, feature: Feature, scope: Scope) -> String {
        let (value, small, variable, condition) = (self.value(1), self.value(0), self.variable(), self.condition());
        let shares = self.shape.grouping == Grouping::Barriers && scope.together;
        let meet = if shares { "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);" } else { "" };
        match feature {
            Feature::Aggregates if shares => {
                let tile = self.pick(&["tile_of(shared, 4)", "tiles_of(shared).tiles[0]", "tiles_of(shared).tiles[n / 8]"]);
                format!("shared[me] = 0; {tile}.words[me] = {value}; {meet} {variable} += shared[size - 1 - me]; {meet}")
            }
            Feature::Aggregates => format!(
                "{{ Row rows[2] = {{row_of(out, 1), row_of(twin, 13)}}, row = rows[{small} % 2];
                row.words[row.step * items + id] += {value}; {variable} ^= out[items + id]; }}"
            ),
            Feature::Aliases => format!(
                "{{ uint was = seen[items + id]; twin[items + id] = {value}; {meet}
                if ({condition}) {variable} += was; else {variable} ^= {}[items + id]; }}",
                self.pick(&["seen", "out", "in"])
            ),
            Feature::ConstantAddresses => {
                format!("{variable} += (uint)(third_prime - primes) + third_prime[{small} % 6] + primes[{value} % 8];")
            }
            Feature::GuardedLoads if shares => format!(
                "{{ uint old = 0; shared[me] = {value}; {meet} if (me == 0) old = shared[0]; shared[me] = {small}; {meet}
                if (me == 0) {variable} += old; }}"
            ),
            Feature::Inline => format!("{variable} += triple({value});"),
            Feature::LibraryNames => {
                format!("{variable} += (uint)(fmodf(7, {}) + fabsf({small} % 9)) + ffs({value});", self.rng.u8(1..5))
            }
            Feature::ManyEntries if scope.depth > 0 => self.many_entries(scope),
            Feature::Restrict if self.shape.meets() && scope.together => self.exchange(),
            // With fast math, only `volatile` keeps the small number from surviving the sum.
            Feature::Volatile => format!(
                "{{ float large = {small} % 64 * 16 + 100000000u; volatile float sum = large + {value} % 4;
                volatile float rest = sum - large; {variable} += (uint)rest; kept += halves[{small} % 4]++; }}"
            ),
            Feature::Waits if shares && !self.shape.is_large() && self.rng.bool() => {
                let other = self.pick(&["me + 1", "me - 1", "me * 2 + 1"]);
                format!(
                    "{{ local volatile uint *flags = shared; uint other = {other}; flags[me] = 0; {meet}
                    SPIN_WHILE(other < size && !flags[other]);
                    flags[me] = ((other < size ? flags[other] : 0) + {value}) | 1; {variable} ^= flags[me]; {meet} }}"
                )
            }
            Feature::Waits if self.shape.grouping != Grouping::Unaware => {
                let guarded = format!("totals[9] += {value}; atomic_xchg(totals + 8, 0);");
                match self.rng.bool() {
                    true => format!("while (atomic_xchg(totals + 8, 1)); {guarded}"),
                    false => format!("for (int done = 0; !done;) if (!atomic_cmpxchg(totals + 8, 0, 1)) {{ {guarded} done = 1; }}"),
                }
            }
            _ => format!("{variable} += {value};"),
        }
    }

    /// Blocks that jump among themselves until a count runs out.
    fn many_entries(&mut self, scope: Scope) -> String {
        let (left, scope) = (self.name("left"), Scope { together: false, ..scope });
        let labels: Vec<String> = (0..self.rng.u8(2..5)).map(|_| self.name("entry")).collect();
        let mut text = format!("{{ uint {left} = {} % 4;\n", self.value(0));
        for label in &labels[1..] {
            text += &format!("if ({}) goto {label};\n", self.condition());
        }
        for (index, label) in labels.iter().enumerate() {
            text += &format!("{label}: {} += {index} + {left}; {}\n", self.variable(), self.block(scope));
            if index + 1 == labels.len() || self.rng.bool() {
                let [one, other] = [(); 2].map(|()| &labels[self.rng.usize(..labels.len())]);
                text += &format!("if ({left}) {{ {left}--; if ({}) goto {one}; goto {other}; }}\n", self.condition());
            }
        }
        text + "}"
    }
}
