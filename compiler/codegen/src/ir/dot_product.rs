//! The library's dot products of four bytes, each packed in a word, and the instructions that they become.

use super::components;
use crate::instructions::{Dots, Instructions};
use ferricl_llvm::{Builder, Function, Opcode, Type, Value};

#[derive(Clone, Copy)]
pub struct DotProduct {
    /// Whether each operand's bytes have a sign. If only one's have, that is the second.
    signed: [bool; 2],
}

impl DotProduct {
    pub fn of(function: Function) -> Option<Self> {
        let signed = match function.name().strip_prefix("__ferricl_dot_")? {
            "uu" => [false, false],
            "us" => [false, true],
            "ss" => [true, true],
            _ => return None,
        };
        Some(Self { signed })
    }

    /// The operands are words, or vectors of them.
    pub fn build(self, builder: &Builder, available: Instructions, operands: [Value; 2]) -> Value {
        let lanes = operands[0].ty().lanes();
        let width = lanes.min(available.dot_lanes);
        let piece = |start| {
            let operands =
                operands.map(|all| if width == lanes { all } else { builder.pick(all, start..start + width) });
            match available.dots {
                Dots::Absent => self.sum_of_products(builder, operands),
                _ if width < 4 => self.sum_of_products(builder, operands),
                Dots::Shorts => self.by_shorts(builder, operands),
                Dots::Vnni => self.by_bytes(builder, operands, [false, true], |[a, b]| {
                    let name = format!("x86.avx512.vpdpbusd.{}", 32 * width);
                    builder.intrinsic(&name, &[], &[operands[0].ty().zero(), a, b])
                }),
                Dots::Neon { mixed_signs } => {
                    let (name, signed) = match self.signed {
                        [false, false] => ("aarch64.neon.udot", self.signed),
                        [false, true] if mixed_signs => ("aarch64.neon.usdot", self.signed),
                        _ => ("aarch64.neon.sdot", [true, true]),
                    };
                    let words = operands[0].ty();
                    let instruction =
                        |[a, b]: [Value; 2]| builder.intrinsic(name, &[words, a.ty()], &[words.zero(), a, b]);
                    self.by_bytes(builder, operands, signed, instruction)
                }
            }
        };
        components::concatenate(builder, &Vec::from_iter((0..lanes).step_by(width).map(piece)))
    }

    /// The byte at one place in each of the operands' elements, extended to fill the element.
    fn at_place(self, builder: &Builder, operands: [Value; 2], place: u32) -> [Value; 2] {
        let (ty, bits) = (operands[0].ty(), operands[0].ty().scalar().bits());
        [0, 1].map(|side| {
            let top = builder.binary(Opcode::LLVMShl, operands[side], ty.constant((bits - 8 - 8 * place).into()));
            let shift = if self.signed[side] { Opcode::LLVMAShr } else { Opcode::LLVMLShr };
            builder.binary(shift, top, ty.constant((bits - 8).into()))
        })
    }

    fn sum_of_products(self, builder: &Builder, operands: [Value; 2]) -> Value {
        let products = (0..4).map(|place| self.at_place(builder, operands, place)).map(|[a, b]| builder.mul(a, b));
        products.reduce(|sum, product| builder.add(sum, product)).expect("a word has bytes")
    }

    fn by_shorts(self, builder: &Builder, operands: [Value; 2]) -> Value {
        let lanes = operands[0].ty().lanes();
        let name = match lanes {
            4 => "x86.sse2.pmadd.wd",
            8 => "x86.avx2.pmadd.wd",
            _ => "x86.avx512.pmaddw.d.512",
        };
        let shorts = operands.map(|words| builder.bit_cast(words, Type::int(16).vector(2 * lanes)));
        let [even, odd] = [0, 1].map(|place| builder.intrinsic(name, &[], &self.at_place(builder, shorts, place)));
        builder.add(even, odd)
    }

    /// `instruction` reads its operands' bytes as `signed` says, which may be wrong for one of them. A byte with its top
    /// bit flipped reads as its own value plus that of the byte 0x80, whose products are then taken away.
    fn by_bytes(
        self,
        builder: &Builder,
        operands: [Value; 2],
        signed: [bool; 2],
        instruction: impl Fn([Value; 2]) -> Value,
    ) -> Value {
        let ty = Type::int(8).vector(4 * operands[0].ty().lanes());
        let bytes = operands.map(|words| builder.bit_cast(words, ty));
        let Some(side) = (0..2).find(|&side| signed[side] != self.signed[side]) else { return instruction(bytes) };
        let (mut flipped, mut excess) = (bytes, bytes);
        excess[side] = ty.constant(0x80);
        flipped[side] = builder.binary(Opcode::LLVMXor, bytes[side], excess[side]);
        builder.sub(instruction(flipped), instruction(excess))
    }
}
