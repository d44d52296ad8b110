// Made by ./run kernels from sources with the SHA-256 e5d8b7a230a9bd8f6fcb936a02332d3af00342d48d928fa85f08c55496aa6aef.
R"ptx(
.version 6.0
.target sm_60
.address_size 64
.visible .entry stoker_resample(
.param .align 8 .b8 stoker_resample_param_0[328]
)
{
.local .align 8 .b8 __local_depot0[16];
.reg .b64 %SP;
.reg .b64 %SPL;
.reg .pred %p<73>;
.reg .b16 %rs<39>;
.reg .b32 %r<425>;
.reg .f32 %f<133>;
.reg .b64 %rd<262>;
mov.u64 %SPL, __local_depot0;
ld.param.u32 %r134, [stoker_resample_param_0+268];
ld.param.u32 %r382, [stoker_resample_param_0+272];
mul.wide.s32 %rd4, %r382, %r134;
mov.u32 %r135, %ctaid.x;
cvt.u64.u32 %rd85, %r135;
mov.u32 %r136, %ntid.x;
cvt.s64.s32 %rd5, %r136;
mul.lo.s64 %rd86, %rd85, %rd5;
mov.u32 %r137, %tid.x;
cvt.s64.s32 %rd87, %r137;
add.s64 %rd249, %rd86, %rd87;
setp.ge.u64 %p2, %rd249, %rd4;
@%p2 bra LBB0_104;
mov.b64 %rd82, stoker_resample_param_0;
mov.u64 %rd1, %rd82;
add.u64 %rd2, %SPL, 0;
mov.u32 %r138, %nctaid.x;
cvt.u64.u32 %rd88, %r138;
mul.lo.s64 %rd89, %rd88, %rd5;
LBB0_2:
cvt.s64.s32 %rd90, %r382;
or.b64 %rd91, %rd249, %rd90;
and.b64 %rd92, %rd91, -4294967296;
setp.ne.s64 %p3, %rd92, 0;
@%p3 bra LBB0_4;
bra.uni LBB0_3;
LBB0_4:
div.u64 %rd250, %rd249, %rd90;
bra.uni LBB0_5;
LBB0_3:
cvt.u32.u64 %r139, %rd90;
cvt.u32.u64 %r140, %rd249;
div.u32 %r141, %r140, %r139;
cvt.u64.u32 %rd250, %r141;
LBB0_5:
cvt.u32.u64 %r142, %rd250;
mul.lo.s64 %rd93, %rd250, %rd90;
sub.s64 %rd94, %rd249, %rd93;
cvt.u32.u64 %r143, %rd94;
ld.param.u32 %r144, [%rd1+264];
setp.eq.s32 %p4, %r144, 0;
selp.b32 %r3, %r142, %r143, %p4;
selp.b32 %r4, %r143, %r142, %p4;
ld.param.u32 %r5, [%rd1+216];
ld.param.u32 %r145, [%rd1+260];
setp.eq.s32 %p5, %r145, 0;
cvt.s64.s32 %rd245, %r3;
mul.wide.s32 %rd246, %r3, 4;
cvt.s64.s32 %rd247, %r4;
mul.wide.s32 %rd248, %r4, 4;
setp.ne.s32 %p72, %r5, 8;
@%p5 bra LBB0_36;
ld.param.u32 %r7, [%rd1+64];
setp.lt.s32 %p6, %r7, 1;
mov.f32 %f123, 0f00000000;
mov.u32 %r376, 16;
mov.u32 %r377, -1;
mov.f32 %f115, %f123;
@%p6 bra LBB0_15;
ld.param.u64 %rd95, [%rd1+32];
cvta.to.global.u64 %rd96, %rd95;
ld.param.u32 %r6, [%rd1+40];
mul.lo.s32 %r146, %r6, %r3;
mul.wide.s32 %rd97, %r146, 4;
add.s64 %rd14, %rd96, %rd97;
ld.param.u64 %rd98, [%rd1+56];
cvta.to.global.u64 %rd99, %rd98;
mul.lo.s32 %r147, %r7, %r4;
mul.wide.s32 %rd100, %r147, 4;
add.s64 %rd15, %rd99, %rd100;
ld.param.u64 %rd101, [%rd1+24];
cvta.to.global.u64 %rd102, %rd101;
add.s64 %rd104, %rd102, %rd246;
ld.global.u32 %r8, [%rd104];
ld.param.u64 %rd105, [%rd1+48];
cvta.to.global.u64 %rd106, %rd105;
add.s64 %rd108, %rd106, %rd248;
ld.global.u32 %r9, [%rd108];
ld.param.u64 %rd109, [%rd1];
cvta.to.global.u64 %rd18, %rd109;
ld.param.u64 %rd19, [%rd1+8];
ld.param.u32 %r10, [%rd1+16];
sub.s32 %r150, %r376, %r5;
shl.b32 %r11, %r377, %r150;
mov.f32 %f47, 0f00000000;
mov.u32 %r383, 0;
mov.f32 %f115, %f47;
bra.uni LBB0_8;
LBB0_14:
mul.wide.u32 %rd113, %r383, 4;
add.s64 %rd114, %rd15, %rd113;
ld.global.f32 %f53, [%rd114];
mul.rn.f32 %f54, %f117, %f53;
add.rn.f32 %f115, %f115, %f54;
add.s32 %r383, %r383, 1;
setp.eq.s32 %p10, %r383, %r7;
@%p10 bra LBB0_15;
LBB0_8:
setp.lt.s32 %p7, %r6, 1;
mov.f32 %f117, %f47;
@%p7 bra LBB0_14;
add.s32 %r152, %r383, %r9;
mul.lo.s32 %r153, %r152, %r10;
cvt.s64.s32 %rd110, %r153;
add.s64 %rd20, %rd18, %rd110;
mov.f32 %f117, 0f00000000;
mov.u64 %rd251, %rd14;
mov.u32 %r384, %r8;
mov.u32 %r385, %r6;
bra.uni LBB0_10;
LBB0_12:
ld.global.u16 %r154, [%rd22];
and.b32 %r386, %r11, %r154;
LBB0_13:
ld.global.f32 %f50, [%rd251];
mul.rn.f32 %f5, %f50, 0f3B800000;
cvt.rn.f32.s32 %f51, %r386;
mul.rn.f32 %f52, %f5, %f51;
add.rn.f32 %f117, %f117, %f52;
add.s32 %r385, %r385, -1;
add.s32 %r384, %r384, 1;
add.s64 %rd251, %rd251, 4;
setp.eq.s32 %p9, %r385, 0;
@%p9 bra LBB0_14;
LBB0_10:
cvt.s64.s32 %rd111, %r384;
mul.lo.s64 %rd112, %rd19, %rd111;
add.s64 %rd22, %rd20, %rd112;
@%p72 bra LBB0_12;
ld.global.u8 %rs16, [%rd22];
mul.wide.u16 %r386, %rs16, 256;
bra.uni LBB0_13;
LBB0_15:
ld.param.u32 %r22, [%rd1+136];
shl.b64 %rd123, %rd245, 2;
shl.b64 %rd127, %rd247, 2;
setp.lt.s32 %p11, %r22, 1;
mov.f32 %f119, %f123;
@%p11 bra LBB0_24;
ld.param.u64 %rd115, [%rd1+104];
cvta.to.global.u64 %rd116, %rd115;
ld.param.u32 %r21, [%rd1+112];
mul.lo.s32 %r155, %r21, %r3;
mul.wide.s32 %rd117, %r155, 4;
add.s64 %rd24, %rd116, %rd117;
ld.param.u64 %rd118, [%rd1+128];
cvta.to.global.u64 %rd119, %rd118;
mul.lo.s32 %r156, %r22, %r4;
mul.wide.s32 %rd120, %r156, 4;
add.s64 %rd25, %rd119, %rd120;
ld.param.u64 %rd121, [%rd1+96];
cvta.to.global.u64 %rd122, %rd121;
add.s64 %rd124, %rd122, %rd123;
ld.global.u32 %r23, [%rd124];
ld.param.u64 %rd125, [%rd1+120];
cvta.to.global.u64 %rd126, %rd125;
add.s64 %rd128, %rd126, %rd127;
ld.global.u32 %r24, [%rd128];
ld.param.u64 %rd129, [%rd1+72];
cvta.to.global.u64 %rd26, %rd129;
ld.param.u64 %rd27, [%rd1+80];
ld.param.u32 %r25, [%rd1+88];
sub.s32 %r159, %r376, %r5;
shl.b32 %r26, %r377, %r159;
mov.f32 %f56, 0f00000000;
mov.u32 %r387, 0;
mov.f32 %f119, %f56;
bra.uni LBB0_17;
LBB0_23:
mul.wide.u32 %rd133, %r387, 4;
add.s64 %rd134, %rd25, %rd133;
ld.global.f32 %f62, [%rd134];
mul.rn.f32 %f63, %f121, %f62;
add.rn.f32 %f119, %f119, %f63;
add.s32 %r387, %r387, 1;
setp.eq.s32 %p15, %r387, %r22;
@%p15 bra LBB0_24;
LBB0_17:
setp.lt.s32 %p12, %r21, 1;
mov.f32 %f121, %f56;
@%p12 bra LBB0_23;
add.s32 %r161, %r387, %r24;
mul.lo.s32 %r162, %r161, %r25;
cvt.s64.s32 %rd130, %r162;
add.s64 %rd28, %rd26, %rd130;
mov.f32 %f121, 0f00000000;
mov.u64 %rd252, %rd24;
mov.u32 %r388, %r23;
mov.u32 %r389, %r21;
bra.uni LBB0_19;
LBB0_21:
ld.global.u16 %r163, [%rd30];
and.b32 %r390, %r26, %r163;
LBB0_22:
ld.global.f32 %f59, [%rd252];
mul.rn.f32 %f12, %f59, 0f3B800000;
cvt.rn.f32.s32 %f60, %r390;
mul.rn.f32 %f61, %f12, %f60;
add.rn.f32 %f121, %f121, %f61;
add.s32 %r389, %r389, -1;
add.s32 %r388, %r388, 1;
add.s64 %rd252, %rd252, 4;
setp.eq.s32 %p14, %r389, 0;
@%p14 bra LBB0_23;
LBB0_19:
cvt.s64.s32 %rd131, %r388;
mul.lo.s64 %rd132, %rd27, %rd131;
add.s64 %rd30, %rd28, %rd132;
@%p72 bra LBB0_21;
ld.global.u8 %rs17, [%rd30];
mul.wide.u16 %r390, %rs17, 256;
bra.uni LBB0_22;
LBB0_24:
ld.param.u32 %r37, [%rd1+208];
setp.lt.s32 %p16, %r37, 1;
@%p16 bra LBB0_33;
mov.u32 %r391, 0;
ld.param.u64 %rd135, [%rd1+176];
cvta.to.global.u64 %rd136, %rd135;
ld.param.u32 %r36, [%rd1+184];
mul.lo.s32 %r164, %r36, %r3;
mul.wide.s32 %rd137, %r164, 4;
add.s64 %rd32, %rd136, %rd137;
ld.param.u64 %rd138, [%rd1+200];
cvta.to.global.u64 %rd139, %rd138;
mul.lo.s32 %r165, %r37, %r4;
mul.wide.s32 %rd140, %r165, 4;
add.s64 %rd33, %rd139, %rd140;
ld.param.u64 %rd141, [%rd1+168];
cvta.to.global.u64 %rd142, %rd141;
add.s64 %rd144, %rd142, %rd123;
ld.global.u32 %r38, [%rd144];
ld.param.u64 %rd145, [%rd1+192];
cvta.to.global.u64 %rd146, %rd145;
add.s64 %rd148, %rd146, %rd127;
ld.global.u32 %r39, [%rd148];
ld.param.u64 %rd149, [%rd1+144];
cvta.to.global.u64 %rd34, %rd149;
ld.param.u64 %rd35, [%rd1+152];
ld.param.u32 %r40, [%rd1+160];
sub.s32 %r168, %r376, %r5;
shl.b32 %r41, %r377, %r168;
mov.f32 %f65, 0f00000000;
mov.f32 %f123, %f65;
bra.uni LBB0_26;
LBB0_32:
mul.wide.u32 %rd153, %r391, 4;
add.s64 %rd154, %rd33, %rd153;
ld.global.f32 %f71, [%rd154];
mul.rn.f32 %f72, %f125, %f71;
add.rn.f32 %f123, %f123, %f72;
add.s32 %r391, %r391, 1;
setp.eq.s32 %p20, %r391, %r37;
@%p20 bra LBB0_33;
LBB0_26:
setp.lt.s32 %p17, %r36, 1;
mov.f32 %f125, %f65;
@%p17 bra LBB0_32;
add.s32 %r170, %r391, %r39;
mul.lo.s32 %r171, %r170, %r40;
cvt.s64.s32 %rd150, %r171;
add.s64 %rd36, %rd34, %rd150;
mov.f32 %f125, 0f00000000;
mov.u64 %rd253, %rd32;
mov.u32 %r392, %r38;
mov.u32 %r393, %r36;
bra.uni LBB0_28;
LBB0_30:
ld.global.u16 %r172, [%rd38];
and.b32 %r394, %r41, %r172;
LBB0_31:
ld.global.f32 %f68, [%rd253];
mul.rn.f32 %f19, %f68, 0f3B800000;
cvt.rn.f32.s32 %f69, %r394;
mul.rn.f32 %f70, %f19, %f69;
add.rn.f32 %f125, %f125, %f70;
add.s32 %r393, %r393, -1;
add.s32 %r392, %r392, 1;
add.s64 %rd253, %rd253, 4;
setp.eq.s32 %p19, %r393, 0;
@%p19 bra LBB0_32;
LBB0_28:
cvt.s64.s32 %rd151, %r392;
mul.lo.s64 %rd152, %rd35, %rd151;
add.s64 %rd38, %rd36, %rd152;
@%p72 bra LBB0_30;
ld.global.u8 %rs18, [%rd38];
mul.wide.u16 %r394, %rs18, 256;
bra.uni LBB0_31;
LBB0_33:
ld.param.u32 %r173, [%rd1+220];
ld.param.u32 %r423, [%rd1+276];
st.local.v2.f32 [%rd2], {%f115, %f119};
st.local.f32 [%rd2+8], %f123;
setp.eq.s32 %p23, %r173, 2;
ld.param.f32 %f73, [%rd1+224];
ld.param.f32 %f74, [%rd1+228];
sub.rn.f32 %f75, %f115, %f73;
mul.rn.f32 %f127, %f75, %f74;
selp.u32 %r174, 1, 0, %p23;
mul.wide.u32 %rd155, %r174, 4;
add.s64 %rd156, %rd2, %rd155;
ld.local.f32 %f76, [%rd156];
sub.rn.f32 %f77, %f76, %f73;
mul.rn.f32 %f128, %f74, %f77;
selp.b64 %rd157, 8, 0, %p23;
add.s64 %rd158, %rd2, %rd157;
ld.local.f32 %f78, [%rd158];
sub.rn.f32 %f79, %f78, %f73;
mul.rn.f32 %f129, %f74, %f79;
setp.ne.s32 %p24, %r173, 0;
@%p24 bra LBB0_35;
add.rn.f32 %f80, %f119, 0fC3000000;
add.rn.f32 %f81, %f123, 0fC3000000;
ld.param.v2.f32 {%f82, %f83}, [%rd1+232];
mul.rn.f32 %f84, %f81, %f82;
add.rn.f32 %f127, %f127, %f84;
mul.rn.f32 %f85, %f80, %f83;
add.rn.f32 %f86, %f128, %f85;
ld.param.v2.f32 {%f87, %f88}, [%rd1+240];
mul.rn.f32 %f89, %f81, %f87;
add.rn.f32 %f128, %f86, %f89;
mul.rn.f32 %f90, %f80, %f88;
add.rn.f32 %f129, %f129, %f90;
LBB0_35:
setp.eq.s32 %p21, %r5, 8;
setp.eq.s32 %p22, %r423, 0;
or.pred %p1, %p21, %p22;
setp.lt.f32 %p25, %f127, 0f00000000;
setp.gt.f32 %p26, %f127, 0f437F0000;
selp.f32 %f91, 0f437F0000, %f127, %p26;
selp.f32 %f92, 0f00000000, %f91, %p25;
add.rn.f32 %f93, %f92, 0f3F000000;
cvt.rmi.f32.f32 %f94, %f93;
selp.f32 %f130, %f94, %f92, %p1;
setp.lt.f32 %p27, %f128, 0f00000000;
setp.gt.f32 %p28, %f128, 0f437F0000;
selp.f32 %f95, 0f437F0000, %f128, %p28;
selp.f32 %f96, 0f00000000, %f95, %p27;
add.rn.f32 %f97, %f96, 0f3F000000;
cvt.rmi.f32.f32 %f98, %f97;
selp.f32 %f131, %f98, %f96, %p1;
setp.lt.f32 %p29, %f129, 0f00000000;
setp.gt.f32 %p30, %f129, 0f437F0000;
selp.f32 %f99, 0f437F0000, %f129, %p30;
selp.f32 %f100, 0f00000000, %f99, %p29;
add.rn.f32 %f101, %f100, 0f3F000000;
cvt.rmi.f32.f32 %f102, %f101;
selp.f32 %f132, %f102, %f100, %p1;
bra.uni LBB0_66;
LBB0_36:
ld.param.u32 %r53, [%rd1+64];
setp.lt.s32 %p31, %r53, 1;
mov.u32 %r412, 0;
mov.u32 %r396, %r412;
@%p31 bra LBB0_45;
ld.param.u64 %rd159, [%rd1+32];
cvta.to.global.u64 %rd160, %rd159;
ld.param.u32 %r52, [%rd1+40];
mul.lo.s32 %r176, %r52, %r3;
mul.wide.s32 %rd161, %r176, 4;
add.s64 %rd40, %rd160, %rd161;
ld.param.u64 %rd162, [%rd1+56];
cvta.to.global.u64 %rd163, %rd162;
mul.lo.s32 %r177, %r53, %r4;
mul.wide.s32 %rd164, %r177, 4;
add.s64 %rd41, %rd163, %rd164;
ld.param.u64 %rd165, [%rd1+24];
cvta.to.global.u64 %rd166, %rd165;
add.s64 %rd168, %rd166, %rd246;
ld.global.u32 %r54, [%rd168];
ld.param.u64 %rd169, [%rd1+48];
cvta.to.global.u64 %rd170, %rd169;
add.s64 %rd172, %rd170, %rd248;
ld.global.u32 %r55, [%rd172];
ld.param.u64 %rd173, [%rd1];
cvta.to.global.u64 %rd44, %rd173;
ld.param.u64 %rd45, [%rd1+8];
ld.param.u32 %r56, [%rd1+16];
mov.u32 %r179, 16;
sub.s32 %r180, %r179, %r5;
mov.u32 %r181, -1;
shl.b32 %r57, %r181, %r180;
mov.u32 %r178, 0;
mov.u32 %r395, %r178;
mov.u32 %r396, %r178;
bra.uni LBB0_38;
LBB0_44:
mul.wide.u32 %rd177, %r395, 4;
add.s64 %rd178, %rd41, %rd177;
ld.global.s16 %r193, [%rd178];
mad.lo.s32 %r194, %r193, %r400, 16384;
shr.s32 %r195, %r194, 15;
add.s32 %r196, %r195, %r396;
min.s32 %r197, %r196, 32767;
max.s32 %r396, %r197, -32768;
add.s32 %r395, %r395, 1;
setp.eq.s32 %p35, %r395, %r53;
@%p35 bra LBB0_45;
LBB0_38:
setp.lt.s32 %p32, %r52, 1;
mov.u32 %r400, %r178;
@%p32 bra LBB0_44;
add.s32 %r184, %r395, %r55;
mul.lo.s32 %r185, %r184, %r56;
cvt.s64.s32 %rd174, %r185;
add.s64 %rd46, %rd44, %rd174;
mov.u32 %r400, 0;
mov.u32 %r398, %r54;
mov.u64 %rd254, %rd40;
mov.u32 %r399, %r52;
bra.uni LBB0_40;
LBB0_42:
ld.global.u16 %r186, [%rd48];
and.b32 %r401, %r57, %r186;
LBB0_43:
shr.u32 %r187, %r401, 1;
ld.global.s16 %r188, [%rd254];
mad.lo.s32 %r189, %r188, %r187, 16384;
shr.s32 %r190, %r189, 15;
add.s32 %r191, %r190, %r400;
min.s32 %r192, %r191, 32767;
max.s32 %r400, %r192, -32768;
add.s32 %r399, %r399, -1;
add.s64 %rd254, %rd254, 4;
add.s32 %r398, %r398, 1;
setp.eq.s32 %p34, %r399, 0;
@%p34 bra LBB0_44;
LBB0_40:
cvt.s64.s32 %rd175, %r398;
mul.lo.s64 %rd176, %rd45, %rd175;
add.s64 %rd48, %rd46, %rd176;
@%p72 bra LBB0_42;
ld.global.u8 %rs19, [%rd48];
mul.wide.u16 %r401, %rs19, 256;
bra.uni LBB0_43;
LBB0_45:
ld.param.u32 %r74, [%rd1+136];
shl.b64 %rd187, %rd245, 2;
shl.b64 %rd191, %rd247, 2;
setp.lt.s32 %p36, %r74, 1;
mov.u32 %r404, %r412;
@%p36 bra LBB0_54;
ld.param.u64 %rd179, [%rd1+104];
cvta.to.global.u64 %rd180, %rd179;
ld.param.u32 %r73, [%rd1+112];
mul.lo.s32 %r199, %r73, %r3;
mul.wide.s32 %rd181, %r199, 4;
add.s64 %rd50, %rd180, %rd181;
ld.param.u64 %rd182, [%rd1+128];
cvta.to.global.u64 %rd183, %rd182;
mul.lo.s32 %r200, %r74, %r4;
mul.wide.s32 %rd184, %r200, 4;
add.s64 %rd51, %rd183, %rd184;
ld.param.u64 %rd185, [%rd1+96];
cvta.to.global.u64 %rd186, %rd185;
add.s64 %rd188, %rd186, %rd187;
ld.global.u32 %r75, [%rd188];
ld.param.u64 %rd189, [%rd1+120];
cvta.to.global.u64 %rd190, %rd189;
add.s64 %rd192, %rd190, %rd191;
ld.global.u32 %r76, [%rd192];
ld.param.u64 %rd193, [%rd1+72];
cvta.to.global.u64 %rd52, %rd193;
ld.param.u64 %rd53, [%rd1+80];
ld.param.u32 %r77, [%rd1+88];
mov.u32 %r202, 16;
sub.s32 %r203, %r202, %r5;
mov.u32 %r204, -1;
shl.b32 %r78, %r204, %r203;
mov.u32 %r201, 0;
mov.u32 %r403, %r201;
mov.u32 %r404, %r201;
bra.uni LBB0_47;
LBB0_53:
mul.wide.u32 %rd197, %r403, 4;
add.s64 %rd198, %rd51, %rd197;
ld.global.s16 %r216, [%rd198];
mad.lo.s32 %r217, %r216, %r408, 16384;
shr.s32 %r218, %r217, 15;
add.s32 %r219, %r218, %r404;
min.s32 %r220, %r219, 32767;
max.s32 %r404, %r220, -32768;
add.s32 %r403, %r403, 1;
setp.eq.s32 %p40, %r403, %r74;
@%p40 bra LBB0_54;
LBB0_47:
setp.lt.s32 %p37, %r73, 1;
mov.u32 %r408, %r201;
@%p37 bra LBB0_53;
add.s32 %r207, %r403, %r76;
mul.lo.s32 %r208, %r207, %r77;
cvt.s64.s32 %rd194, %r208;
add.s64 %rd54, %rd52, %rd194;
mov.u32 %r408, 0;
mov.u32 %r406, %r75;
mov.u64 %rd255, %rd50;
mov.u32 %r407, %r73;
bra.uni LBB0_49;
LBB0_51:
ld.global.u16 %r209, [%rd56];
and.b32 %r409, %r78, %r209;
LBB0_52:
shr.u32 %r210, %r409, 1;
ld.global.s16 %r211, [%rd255];
mad.lo.s32 %r212, %r211, %r210, 16384;
shr.s32 %r213, %r212, 15;
add.s32 %r214, %r213, %r408;
min.s32 %r215, %r214, 32767;
max.s32 %r408, %r215, -32768;
add.s32 %r407, %r407, -1;
add.s64 %rd255, %rd255, 4;
add.s32 %r406, %r406, 1;
setp.eq.s32 %p39, %r407, 0;
@%p39 bra LBB0_53;
LBB0_49:
cvt.s64.s32 %rd195, %r406;
mul.lo.s64 %rd196, %rd53, %rd195;
add.s64 %rd56, %rd54, %rd196;
@%p72 bra LBB0_51;
ld.global.u8 %rs20, [%rd56];
mul.wide.u16 %r409, %rs20, 256;
bra.uni LBB0_52;
LBB0_54:
ld.param.u32 %r95, [%rd1+208];
setp.lt.s32 %p41, %r95, 1;
@%p41 bra LBB0_63;
ld.param.u64 %rd199, [%rd1+176];
cvta.to.global.u64 %rd200, %rd199;
ld.param.u32 %r94, [%rd1+184];
mul.lo.s32 %r222, %r94, %r3;
mul.wide.s32 %rd201, %r222, 4;
add.s64 %rd58, %rd200, %rd201;
ld.param.u64 %rd202, [%rd1+200];
cvta.to.global.u64 %rd203, %rd202;
mul.lo.s32 %r223, %r95, %r4;
mul.wide.s32 %rd204, %r223, 4;
add.s64 %rd59, %rd203, %rd204;
ld.param.u64 %rd205, [%rd1+168];
cvta.to.global.u64 %rd206, %rd205;
add.s64 %rd208, %rd206, %rd187;
ld.global.u32 %r96, [%rd208];
ld.param.u64 %rd209, [%rd1+192];
cvta.to.global.u64 %rd210, %rd209;
add.s64 %rd212, %rd210, %rd191;
ld.global.u32 %r97, [%rd212];
ld.param.u64 %rd213, [%rd1+144];
cvta.to.global.u64 %rd60, %rd213;
ld.param.u64 %rd61, [%rd1+152];
ld.param.u32 %r98, [%rd1+160];
mov.u32 %r225, 16;
sub.s32 %r226, %r225, %r5;
mov.u32 %r227, -1;
shl.b32 %r99, %r227, %r226;
mov.u32 %r224, 0;
mov.u32 %r411, %r224;
mov.u32 %r412, %r224;
bra.uni LBB0_56;
LBB0_62:
mul.wide.u32 %rd217, %r411, 4;
add.s64 %rd218, %rd59, %rd217;
ld.global.s16 %r239, [%rd218];
mad.lo.s32 %r240, %r239, %r416, 16384;
shr.s32 %r241, %r240, 15;
add.s32 %r242, %r241, %r412;
min.s32 %r243, %r242, 32767;
max.s32 %r412, %r243, -32768;
add.s32 %r411, %r411, 1;
setp.eq.s32 %p45, %r411, %r95;
@%p45 bra LBB0_63;
LBB0_56:
setp.lt.s32 %p42, %r94, 1;
mov.u32 %r416, %r224;
@%p42 bra LBB0_62;
add.s32 %r230, %r411, %r97;
mul.lo.s32 %r231, %r230, %r98;
cvt.s64.s32 %rd214, %r231;
add.s64 %rd62, %rd60, %rd214;
mov.u32 %r416, 0;
mov.u32 %r414, %r96;
mov.u64 %rd256, %rd58;
mov.u32 %r415, %r94;
bra.uni LBB0_58;
LBB0_60:
ld.global.u16 %r232, [%rd64];
and.b32 %r417, %r99, %r232;
LBB0_61:
shr.u32 %r233, %r417, 1;
ld.global.s16 %r234, [%rd256];
mad.lo.s32 %r235, %r234, %r233, 16384;
shr.s32 %r236, %r235, 15;
add.s32 %r237, %r236, %r416;
min.s32 %r238, %r237, 32767;
max.s32 %r416, %r238, -32768;
add.s32 %r415, %r415, -1;
add.s64 %rd256, %rd256, 4;
add.s32 %r414, %r414, 1;
setp.eq.s32 %p44, %r415, 0;
@%p44 bra LBB0_62;
LBB0_58:
cvt.s64.s32 %rd215, %r414;
mul.lo.s64 %rd216, %rd61, %rd215;
add.s64 %rd64, %rd62, %rd216;
@%p72 bra LBB0_60;
ld.global.u8 %rs21, [%rd64];
mul.wide.u16 %r417, %rs21, 256;
bra.uni LBB0_61;
LBB0_63:
ld.param.u32 %r244, [%rd1+220];
st.local.v2.u32 [%rd2], {%r396, %r404};
st.local.u32 [%rd2+8], %r412;
setp.eq.s32 %p46, %r244, 2;
ld.param.v2.u16 {%rs22, %rs23}, [%rd1+248];
cvt.s32.s16 %r245, %rs22;
cvt.s32.s16 %r246, %rs23;
cvt.u16.u32 %rs24, %r396;
sub.s16 %rs25, %rs24, %rs22;
setp.lt.s16 %p47, %rs25, %rs24;
setp.gt.s16 %p48, %rs22, 0;
xor.pred %p49, %p48, %p47;
shr.s16 %rs26, %rs25, 15;
xor.b16 %rs27, %rs26, -32768;
selp.b16 %rs28, %rs27, %rs25, %p49;
mul.wide.s16 %r247, %rs28, 2;
min.s32 %r248, %r247, 32767;
max.s32 %r249, %r248, -32768;
mad.lo.s32 %r250, %r249, %r246, 16384;
shr.s32 %r419, %r250, 15;
selp.u32 %r251, 1, 0, %p46;
mul.wide.u32 %rd219, %r251, 4;
add.s64 %rd220, %rd2, %rd219;
ld.local.u32 %r252, [%rd220];
sub.s32 %r253, %r252, %r245;
min.s32 %r254, %r253, 32767;
max.s32 %r255, %r254, -32768;
shl.b32 %r256, %r255, 1;
min.s32 %r257, %r256, 32767;
max.s32 %r258, %r257, -32768;
mad.lo.s32 %r259, %r258, %r246, 16384;
shr.s32 %r420, %r259, 15;
selp.b64 %rd221, 8, 0, %p46;
add.s64 %rd222, %rd2, %rd221;
ld.local.u32 %r260, [%rd222];
sub.s32 %r261, %r260, %r245;
min.s32 %r262, %r261, 32767;
max.s32 %r263, %r262, -32768;
shl.b32 %r264, %r263, 1;
min.s32 %r265, %r264, 32767;
max.s32 %r266, %r265, -32768;
mad.lo.s32 %r267, %r266, %r246, 16384;
shr.s32 %r421, %r267, 15;
setp.ne.s32 %p50, %r244, 0;
@%p50 bra LBB0_65;
max.s32 %r268, %r404, -28672;
shl.b32 %r269, %r268, 1;
min.s32 %r270, %r269, 40959;
max.s32 %r271, %r270, -24576;
shl.b32 %r272, %r271, 1;
min.s32 %r273, %r272, 49151;
max.s32 %r274, %r273, -16384;
add.s32 %r275, %r274, -16384;
max.s32 %r276, %r412, -28672;
shl.b32 %r277, %r276, 1;
min.s32 %r278, %r277, 40959;
max.s32 %r279, %r278, -24576;
shl.b32 %r280, %r279, 1;
min.s32 %r281, %r280, 49151;
max.s32 %r282, %r281, -16384;
add.s32 %r283, %r282, -16384;
ld.param.v2.u16 {%rs29, %rs30}, [%rd1+252];
cvt.s32.s16 %r284, %rs29;
mad.lo.s32 %r285, %r283, %r284, 16384;
shr.s32 %r286, %r285, 15;
add.s32 %r287, %r286, %r419;
min.s32 %r288, %r287, 32767;
max.s32 %r419, %r288, -32768;
cvt.s32.s16 %r289, %rs30;
mad.lo.s32 %r290, %r275, %r289, 16384;
shr.s32 %r291, %r290, 15;
add.s32 %r292, %r291, %r420;
min.s32 %r293, %r292, 32767;
max.s32 %r294, %r293, -32768;
ld.param.v2.u16 {%rs31, %rs32}, [%rd1+256];
cvt.s32.s16 %r295, %rs31;
mad.lo.s32 %r296, %r283, %r295, 16384;
shr.s32 %r297, %r296, 15;
add.s32 %r298, %r294, %r297;
min.s32 %r299, %r298, 32767;
max.s32 %r420, %r299, -32768;
cvt.s32.s16 %r300, %rs32;
mad.lo.s32 %r301, %r275, %r300, 16384;
shr.s32 %r302, %r301, 15;
add.s32 %r303, %r302, %r421;
min.s32 %r304, %r303, 32767;
max.s32 %r421, %r304, -32768;
LBB0_65:
shl.b32 %r305, %r419, 10;
add.s32 %r306, %r305, 16384;
shr.s32 %r307, %r306, 15;
setp.lt.s32 %p51, %r419, -16;
min.s32 %r308, %r307, 255;
selp.b32 %r309, 0, %r308, %p51;
shl.b32 %r310, %r420, 10;
add.s32 %r311, %r310, 16384;
shr.s32 %r312, %r311, 15;
setp.lt.s32 %p52, %r420, -16;
min.s32 %r313, %r312, 255;
selp.b32 %r314, 0, %r313, %p52;
shl.b32 %r315, %r421, 10;
add.s32 %r316, %r315, 16384;
shr.s32 %r317, %r316, 15;
setp.lt.s32 %p53, %r421, -16;
min.s32 %r318, %r317, 255;
selp.b32 %r319, 0, %r318, %p53;
cvt.rn.f32.s32 %f130, %r309;
cvt.rn.f32.s32 %f131, %r314;
cvt.rn.f32.s32 %f132, %r319;
ld.param.u32 %r423, [%rd1+276];
LBB0_66:
ld.param.u64 %rd223, [%rd1+304];
cvta.to.global.u64 %rd258, %rd223;
ld.param.u64 %rd224, [%rd1+320];
mul.lo.s64 %rd257, %rd224, %rd249;
setp.ne.s32 %p54, %r423, 0;
@%p54 bra LBB0_68;
bra.uni LBB0_67;
LBB0_68:
ld.param.f32 %f103, [%rd1+280];
mul.rn.f32 %f104, %f130, %f103;
ld.param.f32 %f105, [%rd1+292];
add.rn.f32 %f40, %f104, %f105;
setp.eq.s32 %p55, %r423, 2;
@%p55 bra LBB0_71;
setp.ne.s32 %p56, %r423, 1;
@%p56 bra LBB0_76;
shl.b64 %rd225, %rd257, 2;
add.s64 %rd226, %rd258, %rd225;
st.global.f32 [%rd226], %f40;
mov.u32 %r423, 1;
bra.uni LBB0_78;
LBB0_67:
cvt.rzi.s32.f32 %r337, %f130;
add.s64 %rd229, %rd258, %rd257;
st.global.u8 [%rd229], %r337;
ld.param.u64 %rd230, [%rd1+304];
cvta.to.global.u64 %rd258, %rd230;
ld.param.u64 %rd231, [%rd1+320];
ld.param.u32 %r423, [%rd1+276];
mul.lo.s64 %rd257, %rd231, %rd249;
bra.uni LBB0_78;
LBB0_71:
mov.b32 %r320, %f40;
shr.u32 %r321, %r320, 16;
and.b32 %r127, %r321, 32768;
abs.f32 %f41, %f40;
setp.lt.f32 %p57, %f41, 0f477FF000;
@%p57 bra LBB0_73;
bra.uni LBB0_72;
LBB0_73:
setp.geu.f32 %p58, %f41, 0f38800000;
@%p58 bra LBB0_75;
add.rn.f32 %f106, %f41, 0f3F000000;
mov.b32 %r328, %f106;
and.b32 %r329, %r328, 2047;
or.b32 %r330, %r329, %r127;
cvt.u16.u32 %rs36, %r330;
bra.uni LBB0_77;
LBB0_76:
mov.b32 %r332, %f40;
bfe.u32 %r333, %r332, 16, 1;
add.s32 %r334, %r332, %r333;
add.s32 %r335, %r334, 32767;
shr.u32 %r336, %r335, 16;
cvt.u16.u32 %rs36, %r336;
bra.uni LBB0_77;
LBB0_72:
cvt.u16.u32 %rs33, %r127;
or.b16 %rs36, %rs33, 31744;
bra.uni LBB0_77;
LBB0_75:
mov.b32 %r322, %f41;
bfe.u32 %r323, %r322, 13, 1;
add.s32 %r324, %r322, %r323;
add.s32 %r325, %r324, 134221823;
shr.u32 %r326, %r325, 13;
or.b32 %r327, %r326, %r127;
cvt.u16.u32 %rs36, %r327;
LBB0_77:
shl.b64 %rd227, %rd257, 1;
add.s64 %rd228, %rd258, %rd227;
st.global.u16 [%rd228], %rs36;
LBB0_78:
ld.param.u64 %rd260, [%rd1+312];
add.s64 %rd73, %rd257, %rd260;
setp.eq.s32 %p59, %r423, 0;
@%p59 bra LBB0_89;
ld.param.f32 %f107, [%rd1+284];
mul.rn.f32 %f108, %f131, %f107;
ld.param.f32 %f109, [%rd1+296];
add.rn.f32 %f42, %f108, %f109;
setp.eq.s32 %p60, %r423, 1;
@%p60 bra LBB0_86;
setp.ne.s32 %p61, %r423, 2;
mov.b32 %r379, %f42;
@%p61 bra LBB0_87;
shr.u32 %r339, %r379, 16;
and.b32 %r129, %r339, 32768;
abs.f32 %f43, %f42;
setp.lt.f32 %p62, %f43, 0f477FF000;
@%p62 bra LBB0_83;
bra.uni LBB0_82;
LBB0_83:
setp.lt.f32 %p63, %f43, 0f38800000;
@%p63 bra LBB0_85;
bra.uni LBB0_84;
LBB0_85:
add.rn.f32 %f110, %f43, 0f3F000000;
mov.b32 %r346, %f110;
and.b32 %r347, %r346, 2047;
or.b32 %r348, %r347, %r129;
cvt.u16.u32 %rs37, %r348;
bra.uni LBB0_88;
LBB0_89:
cvt.rzi.s32.f32 %r355, %f131;
add.s64 %rd236, %rd258, %rd73;
st.global.u8 [%rd236], %r355;
ld.param.u64 %rd237, [%rd1+304];
cvta.to.global.u64 %rd258, %rd237;
ld.param.u64 %rd260, [%rd1+312];
ld.param.u64 %rd238, [%rd1+320];
ld.param.u32 %r423, [%rd1+276];
mul.lo.s64 %rd257, %rd238, %rd249;
bra.uni LBB0_90;
LBB0_86:
shl.b64 %rd232, %rd73, 2;
add.s64 %rd233, %rd258, %rd232;
st.global.f32 [%rd233], %f42;
mov.u32 %r423, 1;
bra.uni LBB0_90;
LBB0_87:
bfe.u32 %r351, %r379, 16, 1;
add.s32 %r352, %r379, %r351;
add.s32 %r353, %r352, 32767;
shr.u32 %r354, %r353, 16;
cvt.u16.u32 %rs37, %r354;
bra.uni LBB0_88;
LBB0_82:
cvt.u16.u32 %rs34, %r129;
or.b16 %rs37, %rs34, 31744;
bra.uni LBB0_88;
LBB0_84:
mov.b32 %r340, %f43;
bfe.u32 %r341, %r340, 13, 1;
add.s32 %r342, %r340, %r341;
add.s32 %r343, %r342, 134221823;
shr.u32 %r344, %r343, 13;
or.b32 %r345, %r344, %r129;
cvt.u16.u32 %rs37, %r345;
LBB0_88:
shl.b64 %rd234, %rd73, 1;
add.s64 %rd235, %rd258, %rd234;
st.global.u16 [%rd235], %rs37;
LBB0_90:
shl.b64 %rd239, %rd260, 1;
add.s64 %rd80, %rd257, %rd239;
setp.eq.s32 %p64, %r423, 0;
@%p64 bra LBB0_101;
ld.param.f32 %f111, [%rd1+288];
mul.rn.f32 %f112, %f132, %f111;
ld.param.f32 %f113, [%rd1+300];
add.rn.f32 %f44, %f112, %f113;
setp.eq.s32 %p65, %r423, 1;
@%p65 bra LBB0_98;
setp.ne.s32 %p66, %r423, 2;
mov.b32 %r380, %f44;
@%p66 bra LBB0_99;
shr.u32 %r357, %r380, 16;
and.b32 %r132, %r357, 32768;
abs.f32 %f45, %f44;
setp.lt.f32 %p67, %f45, 0f477FF000;
@%p67 bra LBB0_95;
bra.uni LBB0_94;
LBB0_95:
setp.lt.f32 %p68, %f45, 0f38800000;
@%p68 bra LBB0_97;
bra.uni LBB0_96;
LBB0_97:
add.rn.f32 %f114, %f45, 0f3F000000;
mov.b32 %r364, %f114;
and.b32 %r365, %r364, 2047;
or.b32 %r366, %r365, %r132;
cvt.u16.u32 %rs38, %r366;
bra.uni LBB0_100;
LBB0_101:
cvt.rzi.s32.f32 %r372, %f132;
add.s64 %rd244, %rd258, %rd80;
st.global.u8 [%rd244], %r372;
bra.uni LBB0_102;
LBB0_98:
shl.b64 %rd240, %rd80, 2;
add.s64 %rd241, %rd258, %rd240;
st.global.f32 [%rd241], %f44;
bra.uni LBB0_102;
LBB0_99:
bfe.u32 %r368, %r380, 16, 1;
add.s32 %r369, %r380, %r368;
add.s32 %r370, %r369, 32767;
shr.u32 %r371, %r370, 16;
cvt.u16.u32 %rs38, %r371;
bra.uni LBB0_100;
LBB0_94:
cvt.u16.u32 %rs35, %r132;
or.b16 %rs38, %rs35, 31744;
bra.uni LBB0_100;
LBB0_96:
mov.b32 %r358, %f45;
bfe.u32 %r359, %r358, 13, 1;
add.s32 %r360, %r358, %r359;
add.s32 %r361, %r360, 134221823;
shr.u32 %r362, %r361, 13;
or.b32 %r363, %r362, %r132;
cvt.u16.u32 %rs38, %r363;
LBB0_100:
shl.b64 %rd242, %rd80, 1;
add.s64 %rd243, %rd258, %rd242;
st.global.u16 [%rd243], %rs38;
LBB0_102:
add.s64 %rd249, %rd249, %rd89;
setp.ge.u64 %p69, %rd249, %rd4;
@%p69 bra LBB0_104;
ld.param.u32 %r382, [%rd1+272];
bra.uni LBB0_2;
LBB0_104:
ret;
}
.visible .entry stoker_widen(
.param .align 8 .b8 stoker_widen_param_0[64]
)
{
.reg .pred %p<22>;
.reg .b16 %rs<23>;
.reg .b32 %r<61>;
.reg .f32 %f<20>;
.reg .b64 %rd<49>;
mov.u32 %r5, %ctaid.x;
cvt.u64.u32 %rd23, %r5;
mov.u32 %r6, %ntid.x;
cvt.s64.s32 %rd2, %r6;
mul.lo.s64 %rd24, %rd23, %rd2;
mov.u32 %r7, %tid.x;
cvt.s64.s32 %rd25, %r7;
add.s64 %rd47, %rd24, %rd25;
ld.param.u64 %rd4, [stoker_widen_param_0+16];
setp.ge.u64 %p1, %rd47, %rd4;
@%p1 bra LBB1_45;
mov.b64 %rd22, stoker_widen_param_0;
mov.u64 %rd1, %rd22;
ld.param.u64 %rd26, [%rd1];
cvta.to.global.u64 %rd5, %rd26;
ld.param.u64 %rd6, [%rd1+24];
ld.param.u64 %rd27, [%rd1+8];
cvta.to.global.u64 %rd7, %rd27;
ld.param.v2.u32 {%r1, %r8}, [%rd1+32];
mov.b32 %f1, %r8;
ld.param.v2.f32 {%f2, %f3}, [%rd1+40];
ld.param.f32 %f4, [%rd1+56];
ld.param.v2.f32 {%f5, %f6}, [%rd1+48];
mov.u32 %r9, %nctaid.x;
cvt.u64.u32 %rd28, %r9;
mul.lo.s64 %rd8, %rd28, %rd2;
shl.b64 %rd46, %rd47, 2;
shl.b64 %rd10, %rd8, 2;
shl.b64 %rd45, %rd47, 1;
shl.b64 %rd12, %rd8, 1;
cvt.u32.u64 %r10, %rd6;
setp.ne.s32 %p6, %r1, 0;
setp.eq.s32 %p7, %r1, 2;
setp.ne.s32 %p8, %r1, 1;
bra.uni LBB1_2;
LBB1_33:
add.s64 %rd38, %rd7, %rd47;
st.global.u8 [%rd38], %rs1;
LBB1_44:
add.s64 %rd47, %rd47, %rd8;
add.s64 %rd46, %rd46, %rd10;
add.s64 %rd45, %rd45, %rd12;
setp.lt.u64 %p21, %rd47, %rd4;
@%p21 bra LBB1_2;
bra.uni LBB1_45;
LBB1_2:
or.b64 %rd30, %rd47, %rd6;
and.b64 %rd31, %rd30, -4294967296;
setp.ne.s64 %p2, %rd31, 0;
@%p2 bra LBB1_4;
bra.uni LBB1_3;
LBB1_4:
div.u64 %rd48, %rd47, %rd6;
bra.uni LBB1_5;
LBB1_3:
cvt.u32.u64 %r11, %rd47;
div.u32 %r12, %r11, %r10;
cvt.u64.u32 %rd48, %r12;
LBB1_5:
add.s64 %rd29, %rd5, %rd47;
ld.global.u8 %rs1, [%rd29];
cvt.rn.f32.u16 %f7, %rs1;
mul.hi.u64 %rd33, %rd48, -6148914691236517205;
shr.u64 %rd34, %rd33, 1;
mul.lo.s64 %rd35, %rd34, 3;
sub.s64 %rd32, %rd48, %rd35;
setp.eq.s64 %p3, %rd32, 2;
@%p3 bra LBB1_32;
setp.eq.s64 %p4, %rd32, 1;
@%p4 bra LBB1_20;
setp.ne.s64 %p5, %rd32, 0;
@%p5 bra LBB1_44;
@%p6 bra LBB1_10;
bra.uni LBB1_9;
LBB1_10:
mul.rn.f32 %f18, %f1, %f7;
add.rn.f32 %f8, %f18, %f5;
@%p7 bra LBB1_13;
@%p8 bra LBB1_18;
add.s64 %rd42, %rd7, %rd46;
st.global.f32 [%rd42], %f8;
bra.uni LBB1_44;
LBB1_32:
@%p6 bra LBB1_34;
bra.uni LBB1_33;
LBB1_34:
mul.rn.f32 %f14, %f3, %f7;
add.rn.f32 %f12, %f14, %f4;
@%p7 bra LBB1_37;
@%p8 bra LBB1_42;
add.s64 %rd36, %rd7, %rd46;
st.global.f32 [%rd36], %f12;
bra.uni LBB1_44;
LBB1_20:
@%p6 bra LBB1_22;
bra.uni LBB1_21;
LBB1_22:
mul.rn.f32 %f16, %f2, %f7;
add.rn.f32 %f10, %f16, %f6;
@%p7 bra LBB1_25;
@%p8 bra LBB1_30;
add.s64 %rd39, %rd7, %rd46;
st.global.f32 [%rd39], %f10;
bra.uni LBB1_44;
LBB1_9:
add.s64 %rd44, %rd7, %rd47;
st.global.u8 [%rd44], %rs1;
bra.uni LBB1_44;
LBB1_21:
add.s64 %rd41, %rd7, %rd47;
st.global.u8 [%rd41], %rs1;
bra.uni LBB1_44;
LBB1_37:
mov.b32 %r13, %f12;
shr.u32 %r14, %r13, 16;
and.b32 %r4, %r14, 32768;
abs.f32 %f13, %f12;
setp.lt.f32 %p9, %f13, 0f477FF000;
@%p9 bra LBB1_39;
bra.uni LBB1_38;
LBB1_39:
setp.geu.f32 %p10, %f13, 0f38800000;
@%p10 bra LBB1_41;
add.rn.f32 %f15, %f13, 0f3F000000;
mov.b32 %r21, %f15;
and.b32 %r22, %r21, 2047;
or.b32 %r23, %r22, %r4;
cvt.u16.u32 %rs22, %r23;
bra.uni LBB1_43;
LBB1_25:
mov.b32 %r29, %f10;
shr.u32 %r30, %r29, 16;
and.b32 %r3, %r30, 32768;
abs.f32 %f11, %f10;
setp.lt.f32 %p14, %f11, 0f477FF000;
@%p14 bra LBB1_27;
bra.uni LBB1_26;
LBB1_27:
setp.geu.f32 %p15, %f11, 0f38800000;
@%p15 bra LBB1_29;
add.rn.f32 %f17, %f11, 0f3F000000;
mov.b32 %r37, %f17;
and.b32 %r38, %r37, 2047;
or.b32 %r39, %r38, %r3;
cvt.u16.u32 %rs21, %r39;
bra.uni LBB1_31;
LBB1_13:
mov.b32 %r45, %f8;
shr.u32 %r46, %r45, 16;
and.b32 %r2, %r46, 32768;
abs.f32 %f9, %f8;
setp.lt.f32 %p19, %f9, 0f477FF000;
@%p19 bra LBB1_15;
bra.uni LBB1_14;
LBB1_15:
setp.geu.f32 %p20, %f9, 0f38800000;
@%p20 bra LBB1_17;
add.rn.f32 %f19, %f9, 0f3F000000;
mov.b32 %r53, %f19;
and.b32 %r54, %r53, 2047;
or.b32 %r55, %r54, %r2;
cvt.u16.u32 %rs20, %r55;
bra.uni LBB1_19;
LBB1_18:
mov.b32 %r56, %f8;
bfe.u32 %r57, %r56, 16, 1;
add.s32 %r58, %r56, %r57;
add.s32 %r59, %r58, 32767;
shr.u32 %r60, %r59, 16;
cvt.u16.u32 %rs20, %r60;
bra.uni LBB1_19;
LBB1_42:
mov.b32 %r24, %f12;
bfe.u32 %r25, %r24, 16, 1;
add.s32 %r26, %r24, %r25;
add.s32 %r27, %r26, 32767;
shr.u32 %r28, %r27, 16;
cvt.u16.u32 %rs22, %r28;
bra.uni LBB1_43;
LBB1_30:
mov.b32 %r40, %f10;
bfe.u32 %r41, %r40, 16, 1;
add.s32 %r42, %r40, %r41;
add.s32 %r43, %r42, 32767;
shr.u32 %r44, %r43, 16;
cvt.u16.u32 %rs21, %r44;
bra.uni LBB1_31;
LBB1_38:
cvt.u16.u32 %rs17, %r4;
or.b16 %rs22, %rs17, 31744;
bra.uni LBB1_43;
LBB1_26:
cvt.u16.u32 %rs18, %r3;
or.b16 %rs21, %rs18, 31744;
bra.uni LBB1_31;
LBB1_14:
cvt.u16.u32 %rs19, %r2;
or.b16 %rs20, %rs19, 31744;
bra.uni LBB1_19;
LBB1_41:
mov.b32 %r15, %f13;
bfe.u32 %r16, %r15, 13, 1;
add.s32 %r17, %r15, %r16;
add.s32 %r18, %r17, 134221823;
shr.u32 %r19, %r18, 13;
or.b32 %r20, %r19, %r4;
cvt.u16.u32 %rs22, %r20;
LBB1_43:
add.s64 %rd37, %rd7, %rd45;
st.global.u16 [%rd37], %rs22;
bra.uni LBB1_44;
LBB1_29:
mov.b32 %r31, %f11;
bfe.u32 %r32, %r31, 13, 1;
add.s32 %r33, %r31, %r32;
add.s32 %r34, %r33, 134221823;
shr.u32 %r35, %r34, 13;
or.b32 %r36, %r35, %r3;
cvt.u16.u32 %rs21, %r36;
LBB1_31:
add.s64 %rd40, %rd7, %rd45;
st.global.u16 [%rd40], %rs21;
bra.uni LBB1_44;
LBB1_17:
mov.b32 %r47, %f9;
bfe.u32 %r48, %r47, 13, 1;
add.s32 %r49, %r47, %r48;
add.s32 %r50, %r49, 134221823;
shr.u32 %r51, %r50, 13;
or.b32 %r52, %r51, %r2;
cvt.u16.u32 %rs20, %r52;
LBB1_19:
add.s64 %rd43, %rd7, %rd45;
st.global.u16 [%rd43], %rs20;
bra.uni LBB1_44;
LBB1_45:
ret;
}
.visible .entry stoker_spread(
.param .align 8 .b8 stoker_spread_param_0[40]
)
{
.reg .pred %p<4>;
.reg .b16 %rs<2>;
.reg .b32 %r<8>;
.reg .b64 %rd<35>;
mov.u32 %r1, %ctaid.x;
cvt.u64.u32 %rd18, %r1;
mov.u32 %r2, %ntid.x;
cvt.s64.s32 %rd2, %r2;
mul.lo.s64 %rd19, %rd18, %rd2;
mov.u32 %r3, %tid.x;
cvt.s64.s32 %rd20, %r3;
add.s64 %rd33, %rd19, %rd20;
ld.param.u64 %rd4, [stoker_spread_param_0+16];
setp.ge.u64 %p1, %rd33, %rd4;
@%p1 bra LBB2_6;
mov.b64 %rd17, stoker_spread_param_0;
mov.u64 %rd1, %rd17;
ld.param.u64 %rd21, [%rd1];
cvta.to.global.u64 %rd5, %rd21;
ld.param.u64 %rd22, [%rd1+8];
cvta.to.global.u64 %rd6, %rd22;
ld.param.u64 %rd7, [%rd1+24];
ld.param.u64 %rd8, [%rd1+32];
mov.u32 %r4, %nctaid.x;
cvt.u64.u32 %rd23, %r4;
mul.lo.s64 %rd24, %rd23, %rd2;
cvt.u32.u64 %r5, %rd7;
bra.uni LBB2_2;
LBB2_4:
div.u64 %rd34, %rd33, %rd7;
LBB2_5:
mul.lo.s64 %rd28, %rd8, %rd34;
mul.lo.s64 %rd29, %rd34, %rd7;
sub.s64 %rd30, %rd33, %rd29;
add.s64 %rd31, %rd28, %rd30;
add.s64 %rd32, %rd6, %rd31;
st.global.u8 [%rd32], %rs1;
add.s64 %rd33, %rd33, %rd24;
setp.lt.u64 %p3, %rd33, %rd4;
@%p3 bra LBB2_2;
bra.uni LBB2_6;
LBB2_2:
add.s64 %rd25, %rd5, %rd33;
ld.global.u8 %rs1, [%rd25];
or.b64 %rd26, %rd33, %rd7;
and.b64 %rd27, %rd26, -4294967296;
setp.ne.s64 %p2, %rd27, 0;
@%p2 bra LBB2_4;
cvt.u32.u64 %r6, %rd33;
div.u32 %r7, %r6, %r5;
cvt.u64.u32 %rd34, %r7;
bra.uni LBB2_5;
LBB2_6:
ret;
}
)ptx"
