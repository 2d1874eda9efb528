//! Writes random kernels that have no races and no undefined behaviour, so that every build must agree.

use fastrand::Rng;

/// The words of input, and the words of output that belong to each item.
pub const INPUT_WORDS: usize = 1 << 14;
pub const OUTPUT_WORDS: usize = 16;

const PRELUDE: &str = "
kernel void run(global const uint *in, global uint *out, global uint *totals, uint n) {
    local uint shared[256], counts[8];
    const uint x = get_local_id(0), y = get_local_id(1), size = get_local_size(0) * get_local_size(1);
    const uint me = y * get_local_size(0) + x, items = get_global_size(0) * get_global_size(1);
    const uint id = get_global_id(1) * get_global_size(0) + get_global_id(0);
    const uint group = get_group_id(0) + 2 * get_group_id(1);
    uint v0 = in[id], v1 = x, v2 = y, v3 = n, v4 = group, own[8] = {1, 2, 3};
    uint4 quad = (uint4)(v0, n, x, 9);
    struct { uchar a; ushort b[3]; ulong c; } record = {0};
    for (uint i = me; i < 8; i += size) counts[i] = 0;
    if (n == 0) goto end;
";

/// Long enough, and called often enough, to be vectorised as a function of its own.
const FUNCTIONS: &str = "
#define ROUND a = a * 33 + (b >> 3); if (a % 4 == 1) b += table[a % 4]; else for (uint i = b % 3; i; i--) b ^= a + i;
#define ROUNDS ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND
uint2 mix_pair(uint a, uint b) { uint table[4] = {a, b, 5, 6}; ROUNDS if (a % 2) return a; ROUNDS ROUNDS return (uint2)(a, b); }
void bump(uint *word, uint by) { if (by % 3) *word += by; }
";

/// Where a statement stands.
#[derive(Clone, Copy)]
struct Scope {
    depth: u32,
    /// Every item of the group gets here, so a barrier is allowed.
    together: bool,
    /// `break` and `continue` are allowed.
    may_break: bool,
}

struct Generator {
    rng: Rng,
    barriers: bool,
    calls: bool,
    names: u32,
    /// The counters of the loops around the current statement.
    counters: Vec<String>,
}

/// `FERRICL_TEST_SEEDS=FIRST..END` runs others than the usual few.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("FERRICL_TEST_SEEDS") else { return usual };
    let (first, end) = range.split_once("..").expect("FERRICL_TEST_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

pub fn kernel(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let (barriers, calls) = (rng.bool(), rng.u8(..5) == 0);
    let mut generator = Generator { rng, barriers, calls, names: 0, counters: Vec::new() };
    let body: String =
        (0..6).map(|_| generator.statement(Scope { depth: 3, together: true, may_break: false })).collect();
    let count = if barriers { "barrier(CLK_LOCAL_MEM_FENCE); v4 += counts[me % 8];" } else { "" };
    let start = if barriers { "barrier(CLK_LOCAL_MEM_FENCE);" } else { "" };
    format!(
        "{FUNCTIONS}{PRELUDE}{start}\n{body}end:;\n{count}
        out[id] = v0 + 3 * v1 + 5 * v2 + 7 * v3 + 11 * v4 + own[v0 % 8] + quad.x + quad.y * quad.z + quad.w
            + record.a + record.b[v1 % 3] + (record.c >> 7);\n}}"
    )
}

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.rng.usize(..choices.len())]
    }

    fn variable(&mut self) -> String {
        format!("v{}", self.rng.u8(..5))
    }

    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    /// The same for all of a group, though the last two do not look it.
    fn shared_value(&mut self) -> &'static str {
        self.pick(&[
            "n",
            "group",
            "in[group]",
            "(n + group)",
            "in[n]",
            "(me / size + group)",
            "(get_global_id(0) / get_local_size(0))",
        ])
    }

    /// An index into the input, usually with a stride.
    fn index(&mut self) -> String {
        let base = self.pick(&[
            "id",
            "x",
            "y",
            "me",
            "(int)id",
            "(id * 2)",
            "(x * 3 + y)",
            "(2000 - id)",
            "(me / 8)",
            "(me % 16)",
            "(id * 7)",
        ]);
        let step = self.counters.last().cloned().unwrap_or_else(|| "n".into());
        format!("{base} + {}", [step.as_str(), "0", "group"][self.rng.usize(..3)])
    }

    fn value(&mut self, depth: u32) -> String {
        if depth == 0 {
            return match self.rng.u8(..8) {
                0 => format!("{}u", self.rng.u32(..40)),
                1 => self.pick(&["x", "y", "me", "id", "n", "group", "quad.y", "quad.w"]).into(),
                2 => format!("in[{}]", self.index()),
                3 if !self.counters.is_empty() => self.counters[self.rng.usize(..self.counters.len())].clone(),
                _ => self.variable(),
            };
        }
        let (a, b) = (self.value(depth - 1), self.value(depth - 1));
        match self.rng.u8(..18) {
            0 => format!("({a} {} ({b} | 1))", self.pick(&["/", "%"])),
            1 => format!("(uint)((int){a} {} ((int)({b} % 19) - 20))", self.pick(&["/", "%"])),
            2 => format!("({} ? {a} : {b})", self.condition()),
            3 => format!("{}({a}, {b})", self.pick(&["min", "max", "rotate", "mul_hi", "add_sat"])),
            4 => format!("in[{a} % {INPUT_WORDS}]"),
            5 => format!("own[{a} % 8]"),
            6 => format!("(uint)((global const {} *)in)[{}]", self.pick(&["uchar", "short", "ulong"]), self.index()),
            7 => format!("(uint)(((ulong){a} << 20) / ({b} + 1ul))"),
            8 => format!("(uint)((float)({a} % 999) * ({b} % 9) / 4)"),
            9 => format!("as_uint(as_uchar4({a}).wzxy + ((global const uchar4 *)in)[{}])", self.index()),
            10 if self.calls => format!("mix_pair({a}, {b}).{}", self.pick(&["x", "y"])),
            11 => format!("shuffle(quad, (uint4)({a})).x"),
            _ => format!("({a} {} {b})", self.pick(&["+", "-", "*", "^", "&", "|", ">>", "<<"])),
        }
    }

    fn condition(&mut self) -> String {
        match self.rng.u8(..6) {
            0 => format!("{} % 2", self.shared_value()),
            1 => format!(
                "{} {} {}",
                self.pick(&["x", "y", "me", "id"]),
                self.pick(&["<", ">", "==", "!="]),
                self.rng.u8(..20)
            ),
            2 => format!("({} {} {})", self.condition(), self.pick(&["&&", "||"]), self.condition()),
            _ => format!("{} % {} == 0", self.value(0), self.rng.u8(2..5)),
        }
    }

    fn block(&mut self, scope: Scope) -> String {
        let scope = Scope { depth: scope.depth - 1, ..scope };
        format!("{{\n{}}}", (0..self.rng.u8(1..4)).map(|_| self.statement(scope)).collect::<String>())
    }

    fn repeat(&mut self, count: &str, scope: Scope) -> String {
        let counter = self.name("i");
        self.counters.push(counter.clone());
        let body = self.block(scope);
        self.counters.pop();
        format!("for (uint {counter} = 0, last = {count} % 5; {counter} < last; {counter}++) {body}")
    }

    fn statement(&mut self, scope: Scope) -> String {
        let apart = Scope { together: false, ..scope };
        let kinds = if scope.depth == 0 { 8..14 } else { 0..14 };
        let text = match self.rng.u8(kinds) {
            0 => format!("if ({}) {}", self.condition(), self.block(apart)),
            1 => format!("if ({}) {} else {}", self.condition(), self.block(apart), self.block(apart)),
            2 => format!("if ({} % 2) {} else {}", self.shared_value(), self.block(scope), self.block(scope)),
            3 | 4 => {
                let count = self.value(0);
                self.repeat(&count, Scope { may_break: true, ..apart })
            }
            5 => {
                let count = self.shared_value();
                self.repeat(count, Scope { may_break: false, ..scope })
            }
            6 => {
                let (on, [a, b, c]) = (self.value(0), [(); 3].map(|()| self.block(apart)));
                format!("switch ({on} % 4) {{ case 0: {a} case 2: {b} break; default: {c} }}")
            }
            7 => {
                let (top, middle, inner) = (self.name("top"), self.name("middle"), apart);
                let (count, enter, a, b) = (self.value(0), self.condition(), self.block(inner), self.block(inner));
                format!(
                    "{{ uint {top}_left = {count} % 3; if ({enter}) goto {middle}; {top}: {a} {middle}: {b} if ({top}_left--) goto {top}; }}"
                )
            }
            8 if scope.may_break => format!("if ({}) {};", self.condition(), self.pick(&["break", "continue"])),
            9 if !self.barriers => format!("if ({}) {};", self.condition(), self.pick(&["return", "goto end"])),
            8..=10 if self.barriers && scope.together => format!(
                "shared[me] = {}; barrier(CLK_LOCAL_MEM_FENCE); {} += shared[(me + {}) % size]; barrier(CLK_LOCAL_MEM_FENCE);",
                self.value(1),
                self.variable(),
                self.value(0)
            ),
            _ => self.assignment(),
        };
        text + "\n"
    }

    fn assignment(&mut self) -> String {
        let (value, small, variable) = (self.value(2), self.value(0), self.variable());
        match self.rng.u8(..16) {
            0 => format!("own[{small} % 8] = {value};"),
            1 => format!("out[items + id] += {value};"),
            2 => format!("out[2 * items + 2 * id + {small} % 2] = {value};"),
            3 => format!("((global uchar *)(out + 4 * items))[id] ^= {value};"),
            4 => format!("vstore3(quad.xyz, id, out + 5 * items); quad.{} = {value};", self.pick(&["x", "yz", "odd"])),
            5 => format!(
                "((global uint4 *)(out + 8 * items))[id] += quad; quad = quad.wxyz + vload4({} % 99, in);",
                self.index()
            ),
            6 => format!(
                "out[13 * items - 1 - id] = {value}; quad ^= ((global const uint4 *)in)[{}];",
                self.pick(&["id", "x * 2", "y"])
            ),
            7 => format!(
                "atomic_add(totals + {}, {value});",
                if self.rng.bool() { "n".into() } else { format!("{small} % 8") }
            ),
            8 if self.barriers => format!("atomic_add(counts + {small} % 8, {value});"),
            9 => format!(
                "bump({}, {value});",
                [format!("&{variable}"), format!("own + {small} % 8"), format!("{small} % 2 ? own : &{variable}")]
                    [self.rng.usize(..3)]
            ),
            10 => format!("record.b[{small} % 3] = {value}; record.c = record.c * 77 + record.a++;"),
            11 => format!("{variable} = {small};"),
            _ => format!("{variable} {} {value};", self.pick(&["=", "+=", "^="])),
        }
    }
}
