; run: vectorise_for_hvx
; target: hexagon
define void @__ferricl_run_group(ptr %p, i32 %n) {
entry:
  br label %item
item:
  %i = phi i32 [ 0, %entry ], [ %next, %latch ]
  %inside = icmp slt i32 %i, %n
  br i1 %inside, label %body, label %latch
body:
  %place = getelementptr inbounds i8, ptr %p, i32 %i
  %byte = load i8, ptr %place
  %inverse = xor i8 %byte, -1
  store i8 %inverse, ptr %place
  br label %latch
latch:
  %next = add nuw nsw i32 %i, 1
  %more = icmp ult i32 %next, 1024
  br i1 %more, label %item, label %done
done:
  ret void
}

; becomes

define void @__ferricl_run_group(ptr %p, i32 %n) {
entry:
  br label %0

0:
  %1 = phi i32 [ 0, %entry ], [ %16, %15 ]
  %smax = call i32 @llvm.smax.i32(i32 %1, i32 %n)
  %2 = sub nsw i32 %smax, %1
  %3 = xor i32 %1, 1023
  %umin = call i32 @llvm.umin.i32(i32 %2, i32 %3)
  %min.iters.check = icmp samesign ult i32 %umin, 256
  br i1 %min.iters.check, label %scalar.ph, label %vector.ph

vector.ph:
  %4 = add nuw nsw i32 %umin, 1
  %n.mod.vf = and i32 %4, 255
  %5 = icmp eq i32 %n.mod.vf, 0
  %6 = select i1 %5, i32 256, i32 %n.mod.vf
  %n.vec = sub nsw i32 %4, %6
  %7 = add i32 %1, %n.vec
  br label %vector.body

vector.body:
  %index = phi i32 [ 0, %vector.ph ], [ %index.next, %vector.body ]
  %8 = getelementptr i8, ptr %p, i32 %1
  %9 = getelementptr i8, ptr %8, i32 %index
  %10 = getelementptr inbounds nuw i8, ptr %9, i32 128
  %wide.load = load <128 x i8>, ptr %9, align 1
  %wide.load4 = load <128 x i8>, ptr %10, align 1
  %11 = xor <128 x i8> %wide.load, splat (i8 -1)
  %12 = xor <128 x i8> %wide.load4, splat (i8 -1)
  store <128 x i8> %11, ptr %9, align 1
  store <128 x i8> %12, ptr %10, align 1
  %index.next = add nuw i32 %index, 256
  %13 = icmp eq i32 %index.next, %n.vec
  br i1 %13, label %scalar.ph, label %vector.body, !llvm.loop !0

scalar.ph:
  %bc.resume.val = phi i32 [ %1, %0 ], [ %7, %vector.body ]
  br label %item

item:
  %14 = phi i32 [ %next, %body ], [ %bc.resume.val, %scalar.ph ]
  %inside = icmp slt i32 %14, %n
  br i1 %inside, label %body, label %15

body:
  %place = getelementptr inbounds i8, ptr %p, i32 %14
  %byte = load i8, ptr %place, align 1
  %inverse = xor i8 %byte, -1
  store i8 %inverse, ptr %place, align 1
  %next = add nuw nsw i32 %14, 1
  %more = icmp ult i32 %14, 1023
  br i1 %more, label %item, label %done, !llvm.loop !3

done:
  ret void

15:
  %16 = add nuw nsw i32 %14, 1
  %17 = icmp ult i32 %14, 1023
  br i1 %17, label %0, label %done
}

!0 = distinct !{!0, !1, !2}
!1 = !{!"llvm.loop.isvectorized", i32 1}
!2 = !{!"llvm.loop.unroll.runtime.disable"}
!3 = distinct !{!3, !2, !1}
