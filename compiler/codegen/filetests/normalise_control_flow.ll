; run: normalise_control_flow
; One branch leads back to either entry of the loop.
define i32 @two_entries(i1 %enter, i1 %back, i32 %n) {
entry:
  br i1 %enter, label %a, label %b
a:
  %in.a = phi i32 [ 1, %entry ], [ %out.b, %choose ]
  %out.a = add i32 %in.a, 10
  br label %b
b:
  %in.b = phi i32 [ 1, %entry ], [ %out.a, %a ], [ %out.b, %choose ]
  %out.b = mul i32 %in.b, 2
  %more = icmp ult i32 %out.b, %n
  br i1 %more, label %choose, label %end
choose:
  br i1 %back, label %a, label %b
end:
  ret i32 %out.b
}

; becomes

define i32 @two_entries(i1 %enter, i1 %back, i32 %n) {
entry:
  br i1 %enter, label %entry.a_crit_edge, label %entry.b_crit_edge

entry.b_crit_edge:
  br label %irr.guard.preheader

entry.a_crit_edge:
  br label %irr.guard.preheader

irr.guard.preheader:
  %in.b.reg2mem.0.ph = phi i32 [ 1, %entry.b_crit_edge ], [ undef, %entry.a_crit_edge ]
  %in.a.reg2mem.1.ph = phi i32 [ undef, %entry.b_crit_edge ], [ 1, %entry.a_crit_edge ]
  %Guard.b.ph = phi i1 [ false, %entry.a_crit_edge ], [ true, %entry.b_crit_edge ]
  br label %irr.guard.outer

a.loopexit:
  br label %a

a:
  %in.a.reg2mem.0 = phi i32 [ %out.b.lcssa7, %choose.a_crit_edge ], [ %in.a.reg2mem.1.ph5, %a.loopexit ]
  %out.a = add i32 %in.a.reg2mem.0, 10
  br label %irr.guard.outer

irr.guard.outer:
  %in.b.reg2mem.0.ph4 = phi i32 [ %in.b.reg2mem.0.ph, %irr.guard.preheader ], [ %out.a, %a ]
  %in.a.reg2mem.1.ph5 = phi i32 [ %in.a.reg2mem.1.ph, %irr.guard.preheader ], [ %in.a.reg2mem.0, %a ]
  %Guard.b.ph6 = phi i1 [ %Guard.b.ph, %irr.guard.preheader ], [ true, %a ]
  br label %irr.guard

b:
  %out.b = mul i32 %in.b.reg2mem.0, 2
  %more = icmp ult i32 %out.b, %n
  br i1 %more, label %choose, label %end

choose:
  br i1 %back, label %choose.a_crit_edge, label %choose.b_crit_edge

choose.b_crit_edge:
  br label %irr.guard

choose.a_crit_edge:
  %out.b.lcssa7 = phi i32 [ %out.b, %choose ]
  br label %a

end:
  %out.b.lcssa = phi i32 [ %out.b, %b ]
  ret i32 %out.b.lcssa

irr.guard:
  %in.b.reg2mem.0 = phi i32 [ %out.b, %choose.b_crit_edge ], [ %in.b.reg2mem.0.ph4, %irr.guard.outer ]
  %Guard.b = phi i1 [ true, %choose.b_crit_edge ], [ %Guard.b.ph6, %irr.guard.outer ]
  br i1 %Guard.b, label %b, label %a.loopexit
}
